# model-harness sweep configs/sweeps/fifo_buffer.yaml suites/fifo_buffer --allow-code
kernel: fifo_buffer.py
vary:
  rank: [1, 2, 3, 4, 5, 6]
  axis: [0, 1, 2, 3, 4, 5]
where: axis < rank
inputs:
  data: {dims: "{{ [7] * axis + [2] + [7] * (rank - axis - 1) }}"}
  buffer: {dims: "{{ [7] * rank }}"}
attributes:
  axis: "{{ axis }}"
