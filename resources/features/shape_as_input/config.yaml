# TVM wants the shape as a constant, so it is fixed to what shape.txt holds. The result says so.
tolerance: 1e-5
