"""The TensorRT back end, for TensorRT 10.3 to 11 and TensorRT-RTX. It needs no torch."""
