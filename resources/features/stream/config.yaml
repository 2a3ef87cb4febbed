# A 1-D convolution fed 2 samples a step through a FIFO of 4. At each step its window of 8 outputs
# must equal the convolution, from scratch, of the last 10 samples. chunk.txt has a line for each step.
model: model.onnxtxt
reference: {model: from_scratch.onnxtxt}
outputs: [window]
stream:
  steps: 20
  state:
    next_context: context
    window: previous
    next_samples: samples   # the reference's own state
tolerance: 1e-5
