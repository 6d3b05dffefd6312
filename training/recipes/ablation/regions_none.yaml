decision: {selection: none}
