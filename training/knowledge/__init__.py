"""What is known of roads: instances, the classes worth attention, and the vanishing point."""
