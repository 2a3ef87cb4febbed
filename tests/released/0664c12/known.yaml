# Known failures: target, then case id or glob, then the stage at which it fails and why.
fused:
  wrong:
    stage: compare
    reason: 'y: relative max diff 0.874 over 0.0001 at [0, 1]: got 0.50479645, expected 4.0; 2 of 2 elements off; tolerance 0.88 would pass; fused, ort agree with each other'
ort:
  wrong:
    stage: compare
    reason: 'y: relative max diff 0.874 over 0.0001 at [0, 1]: got 0.50479645, expected 4.0; 2 of 2 elements off; tolerance 0.88 would pass; fused, ort agree with each other'
