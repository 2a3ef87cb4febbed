# A 3x3 convolution whose weights come from w.txt.
inputs:
  x: {dims: [1, 1, 5, 5]}
  w: {dims: [1, 1, 3, 3]}
tolerance: 1e-6
