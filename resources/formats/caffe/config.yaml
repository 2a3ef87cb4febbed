# The ReLU overwrites `conv` in place. As an output, the name means its last value.
outputs: [conv, fc]
tolerance: 1e-5
