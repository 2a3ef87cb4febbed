# The model was exported for 1x1x4x4, and is run at other dims.
inputs:
  x: {dims: [2, 1, 4, 6]}
outputs:
  y: {dims: [2, 1, 2, 3]}
tolerance: 1e-5
