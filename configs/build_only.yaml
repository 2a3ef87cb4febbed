# Catches import and compile regressions without the hardware. A good build is `skipped`, a failed one `failed`.
targets:
  aarch64:
    target: {kind: llvm, mtriple: aarch64-linux-gnu, mattr: [+neon]}
    build_only: true
    required: true
  sm_90:
    target: {kind: cuda, arch: sm_90}
    build_only: true
    required: true
