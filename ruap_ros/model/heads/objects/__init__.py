"""Road users, lights and stop signs. Only `detector`, `graph` and `network` need torch."""
