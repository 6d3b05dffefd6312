"""`ruap train network`: the shared backbone and all of its heads, trained together."""
