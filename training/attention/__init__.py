"""Training the Attention Prediction Branch, by the RUAP method."""
