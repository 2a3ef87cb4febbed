# Expected tensors from onnxruntime 1.32.0. `model-harness record` refreshes them.
model: a.onnxtxt
inputs:
  x: {dims: [1, 2]}
outputs:
  y: {}
  a: {}
tolerance: 0.0001  # of max|got - expected| / max|expected|
