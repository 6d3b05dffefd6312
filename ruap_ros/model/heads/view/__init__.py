"""Whether a frame shows a road ahead. Only `network` needs torch."""
