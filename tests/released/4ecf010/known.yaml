# Known failures: target, then case id or glob, then how it fails and why.
fused:
  two_sets:
    stage: compare
    kind: mismatch
    tensors: ['y']
    data_sets: [more]
    reason: 'more: y: the top 1 at [] are [0], expected [1]; 1 of 1 vectors off'
  unknown:
    stage: import
    kind: unsupported
    operators: [NoSuchOperator]
    reason: 'OpNotImplemented: The following operators are not supported for frontend ONNX: NoSuchOperator'
  wrong:
    stage: compare
    kind: mismatch
    tensors: ['y']
    reason: 'y: relative max diff 0.874 over 0.0001 at [0, 1]: got 0.50479645, expected 4.0; 2 of 2 elements off'
ort:
  two_sets:
    stage: compare
    kind: mismatch
    tensors: ['y']
    data_sets: [more]
    reason: 'more: y: the top 1 at [] are [0], expected [1]; 1 of 1 vectors off'
  unknown:
    stage: compile
    kind: engine error
    error: 'InvalidGraph: This is an invalid model. In Node, (…, NoSuchOperator, …, -…) : (…'
    reason: 'InvalidGraph: This is an invalid model. In Node, ("", NoSuchOperator, "", -1) : ("x": tensor(float),) -> ("y": tensor(float),) , Error No Op registered for NoSu'
  wrong:
    stage: compare
    kind: mismatch
    tensors: ['y']
    reason: 'y: relative max diff 0.874 over 0.0001 at [0, 1]: got 0.50479645, expected 4.0; 2 of 2 elements off'
