"""Run a program in a process of its own, where an abort or a hang fails only its test."""

import os
import subprocess
import sys
import textwrap


def run_python(code, **environment):
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env=os.environ | environment,
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )
