"""Training settings: the shipped YAML recipes, and their schema."""
