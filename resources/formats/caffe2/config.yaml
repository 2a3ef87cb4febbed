# Y = FC(X, W, b), then Y = Tanh(Y) in place. Caffe2 records no dims, so the config must.
inputs:
  X: {dims: [2, 4]}
outputs: [Y]
tolerance: 1e-5
