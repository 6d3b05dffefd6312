"""Training the objects head: the detector, and the GCN over its objects."""
