decision: {selection: random}
