"""Runs model-harness, and signals it at a chosen change to the files under the working directory.

usage: killed.py SIGNAL MOMENT ARGUMENTS...; it ends by printing how many such moments there were.
"""

import os
import sys
import threading
from pathlib import Path

from harness.cli.main import main

number, chosen = map(int, sys.argv[1:3])
del sys.argv[1:3]
moments = 0


def on_event(event, arguments):
    global moments
    writes = event == "open" and not isinstance(arguments[0], int) and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if not (writes or event in ("os.rename", "os.remove", "shutil.rmtree")):
        return
    is_inside_rmtree = event == "os.remove" and arguments[1] != -1  # the path then counts from an open folder
    if Path(arguments[0]).absolute().is_relative_to(Path.cwd()) and not is_inside_rmtree:
        moments += 1
        if moments == chosen:
            if writes and arguments[2] & os.O_TRUNC:  # the worst moment: the file is emptied, and not yet written
                os.close(os.open(arguments[0], arguments[2], 0o644))
            os.kill(os.getpid(), number)


# Like the threads of numpy and the engines, it takes any signal that the main thread blocks.
threading.Thread(target=threading.Event().wait, daemon=True).start()
sys.addaudithook(on_event)
status = main()
print(moments)
sys.exit(status)
