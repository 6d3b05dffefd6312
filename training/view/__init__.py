"""Training the view head."""
