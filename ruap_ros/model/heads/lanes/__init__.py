"""The ego lane and the adjacent lanes. Only `network` needs torch."""
