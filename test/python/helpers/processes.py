"""Running a test's code in a process of its own."""

import os
import subprocess
import sys
import textwrap

_IMPORTS = "import os, sys, threading\nimport numpy as np\nimport loopgrad as lg\n"


def script(folder, code):
    """The command that runs `code`, after the usual imports."""
    path = folder / "script.py"
    path.write_text(_IMPORTS + textwrap.dedent(code))
    return [sys.executable, str(path)]


def run(command, **variables):
    """The words that a command prints. It must succeed."""
    done = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, timeout=100
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()
