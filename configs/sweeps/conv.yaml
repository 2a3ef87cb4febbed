# model-harness sweep configs/sweeps/conv.yaml suites/conv
operator: Conv
vary:
  pads: [[0, 0, 0, 0], [1, 2, 0, 1]]
  strides: [[1, 1], [2, 3]]
  dilations: [[1, 1], [2, 1]]
  group: [1, 2, 4]
  bias: [false, true]
inputs:
  x: {dims: [1, 4, 9, 8]}
  w: {dims: [8, "{{ 4 // group }}", 3, 3]}
  b: {dims: [8], when: "{{ bias }}"}
attributes:
  pads: "{{ pads }}"
  strides: "{{ strides }}"
  dilations: "{{ dilations }}"
  group: "{{ group }}"
