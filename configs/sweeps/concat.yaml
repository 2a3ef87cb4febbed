# model-harness sweep configs/sweeps/concat.yaml suites/concat
operator: Concat
vary:
  rank: [1, 2, 3, 4]
  axis: [-1, 0, 1, 2, 3]
where: axis < rank
inputs:
  a: {dims: "{{ [3] * rank }}"}
  b: {dims: "{{ [3] * (axis % rank) + [2] + [3] * (rank - axis % rank - 1) }}"}
attributes:
  axis: "{{ axis }}"
