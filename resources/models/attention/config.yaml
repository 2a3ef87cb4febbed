# The model leaves `batch` and `tokens` open; the case chooses them.
inputs:
  x: {dims: [2, 5, 4]}
tolerance: 1e-4
