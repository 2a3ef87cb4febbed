targets:
  ort: {provider: CPUExecutionProvider, opt_level: 1, required: true, tolerance: 1e-6, jobs: 1}
  fused: {target: {kind: llvm, opt-level: 1}, pipeline: zero, opt_level: 3}
target: [ort, fused]
timeout: 120
tolerance: 1e-3
suite-id: FROZEN
suite_name: frozen suite
known_failures: known.yaml
