"""The engines, behind one protocol. Each describes itself to the parent process; only a worker starts one."""
