"""Run a Python program on a GPU that takes no time: stub.py GPU PROGRAM.py [ARGUMENT...]

Reads give junk. To start a child on that GPU too, put the words of $STUB_LOADER before its command.
"""

import os
import shlex
import sys

from gpus import named, on_stub

if len(sys.argv) < 3:
    sys.exit(__doc__)
loader, variables = on_stub(named(sys.argv[1]))
variables["STUB_LOADER"] = shlex.join(loader)
os.execve(loader[0], [*loader, sys.executable, *sys.argv[2:]], variables)
