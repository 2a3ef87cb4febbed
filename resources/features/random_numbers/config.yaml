# Expected tensors from onnxruntime 1.32.0. `model-harness record` refreshes them.
model: model.onnxtxt
inputs:
  mean: {dims: [2, 4]}
  spread: {dims: [2, 4]}
  noise: {dims: [2, 4]}
outputs:
  sample: {dims: [2, 4]}
tolerance: 0.0001  # of max|got - expected| / max|expected|
