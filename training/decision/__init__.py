"""Training the decision head, on people's labels, on rules, or from another bundle."""
