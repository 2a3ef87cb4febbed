# Compile here, run on a board. TVM RPC has no authentication: keep it on a trusted network.
targets:
  board:        # on the board: python -m tvm.exec.rpc_server --host 0.0.0.0 --port 9090
    target: {kind: llvm, mtriple: aarch64-linux-gnu, mattr: [+neon]}
    cross_compiler: aarch64-linux-gnu-gcc
    rpc: {host: board.example, port: 9090}
  farm:         # on each board: python -m tvm.exec.rpc_server --tracker tracker.example:9190 --key pi
    target: {kind: llvm, mtriple: aarch64-linux-gnu, mcpu: cortex-a72}
    cross_compiler: aarch64-linux-gnu-gcc
    rpc: {host: tracker.example, port: 9190, key: pi}
    jobs: 4     # how many boards there are
