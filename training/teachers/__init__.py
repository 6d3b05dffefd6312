"""Models that label frames: saliency teachers and the road-layout readout."""
