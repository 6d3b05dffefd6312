# The default recipe with no decision head, so that nothing is inherited from the shipped one.
decision: {refit: false}
