# python run_tests.py models --config configs/nightly.yaml
# The options of `run` stand here, with underscores. Paths count from the working directory.
targets:
  llvm: {required: true}        # TVM's default pipeline
  llvm-fast: {required: true}   # this CPU's instructions, and our loop schedules
  onnxruntime: {}               # a second opinion, which tells a stale file from an engine's fault
  mnn: {}                       # a target that is not required is skipped where it is missing
  cuda: {tolerance: 1e-2}       # a floor under each case's own tolerance
timeout: 900
history: reports/history.db
json: reports/report.json
html: reports/report.html
junit: reports/junit.xml
markdown: reports/summary.md
