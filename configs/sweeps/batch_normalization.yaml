# model-harness sweep configs/sweeps/batch_normalization.yaml suites/batch_normalization
template: |
  <ir_version: 8, opset_import: ["" : 17]>
  norm (float[2,3,4,4] x, float[3] scale, float[3] bias, float[3] mean, float[3] variance) => (float[2,3,4,4] y) {
    y = BatchNormalization <epsilon = {{ "%e" % epsilon }}> (x, scale, bias, mean, variance)
  }
vary:
  epsilon: [1e-5, 1e-4, 1e-3, 1e-2, 1]
inputs:
  # Small, so that an engine that ignores epsilon is caught.
  variance: {dims: [3], range: [0.001, 0.01]}
