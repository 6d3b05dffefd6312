"""Actions and reasons. Only `network` needs torch."""
