# Expected tensors from onnxruntime 1.32.0. `model-harness record` refreshes them.
model: tiny.onnx
inputs:
  input_ids: {step_dims: [1x5, 1x1]}
  attention_mask: {step_dims: [1x5, 1x6, 1x7, 1x8]}
  position_ids: {step_dims: [1x5, 1x1]}
  past_key_values.*: {dims: [1, 2, 0, 8]}
outputs:
  logits: {step_dims: [1x5x40, 1x1x40]}
tolerance: 0.0001  # of max|got - expected| / max|expected|
stream: {steps: 4, state: {present.*: past_key_values.*}}
