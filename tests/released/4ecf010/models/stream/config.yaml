# Expected tensors from onnxruntime 1.32.0. `model-harness record` refreshes them.
model: s.onnxtxt
inputs:
  x: {dims: [2]}
  s: {dims: [2]}
outputs:
  y: {dims: [2]}
stream: {steps: 3, state: {n: s}}
tolerance: 0.0001  # of max|got - expected| / max|expected|
