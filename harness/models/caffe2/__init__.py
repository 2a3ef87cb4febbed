"""Caffe2: a predict net and an init net, lowered to ONNX."""
