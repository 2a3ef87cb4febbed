"""Caffe: a prototxt and a caffemodel, lowered to ONNX."""
