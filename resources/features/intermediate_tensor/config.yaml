# `hidden` is no output of the model, and is checked all the same.
outputs:
  y: {}
  hidden: {tolerance: 1e-5}
tolerance: 1e-4
