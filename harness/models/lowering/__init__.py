"""What Caffe and Caffe2 share on their way to ONNX."""
