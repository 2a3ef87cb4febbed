# A small classifier. image.txt is its input, and scores.txt what it should give.
inputs:
  image: {dims: [1, 1, 8, 8]}
outputs:
  scores: {}
tolerance: 1e-4
