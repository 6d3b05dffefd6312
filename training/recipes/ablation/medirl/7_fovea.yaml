# Every feature, on a short budget. The other recipes here each leave some out.
medirl: {optimiser: {max_steps: 700}}
