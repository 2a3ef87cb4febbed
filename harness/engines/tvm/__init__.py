"""Apache TVM: import, compile, load and run."""
