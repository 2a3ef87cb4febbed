"""What a tensor is, and the files that hold one."""
