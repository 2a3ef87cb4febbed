# `sum` follows the tolerance. `best` holds indices, which must be equal.
inputs: [a, b]
outputs: [sum, best]
tolerance: 1e-5
