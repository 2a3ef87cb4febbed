# Workers need model-harness installed, and the suite at the same path on a shared file system.
scheduler: tcp://scheduler.example:8786
targets:
  llvm-fast: {required: true}
  cuda: {jobs: 2}   # goes only to workers that have a GPU, two jobs at a time on each
