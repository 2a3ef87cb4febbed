# A second set of tensors for the same model is in batch3/.
inputs:
  x: {dims: [1, 4]}
data_sets:
  batch3:
    inputs:
      x: {dims: [3, 4]}
tolerance: 1e-5
targets:
  cuda: {tolerance: 1e-3}
