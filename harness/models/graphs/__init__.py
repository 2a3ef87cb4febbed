"""ONNX graphs in memory, and the rewrites that resize, specialise and cut them."""
