"""MEDIRL's grid, input planes and networks. Only `network` needs torch."""
