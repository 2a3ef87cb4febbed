# The expected tensors come from the other model, at each run.
model: quantized.onnxtxt
reference: {model: against/float.onnxtxt}
inputs:
  x: {dims: [1, 4, 8]}
  attention_mask: {dims: [1, 4]}
outputs:
  'y': {cosine: 0.995, mask: attention_mask}
