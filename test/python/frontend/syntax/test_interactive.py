"""Functions that are defined in IPython, or at Python's prompt."""

import subprocess
import sys

import pytest

from helpers import processes

SESSION = """
import pathlib, time
from IPython.core.interactiveshell import InteractiveShell

os.environ["IPYTHONDIR"] = sys.path[0]
shell = InteractiveShell.instance()

def cell(text):
    shell.run_cell(text, store_history=True).raise_error()

def edit(text, clock=[time.time()]):
    clock[0] += 2
    path = pathlib.Path(sys.path[0], "model.py")
    path.write_text(text)
    os.utime(path, (clock[0], clock[0]))

cell("import numpy as np, loopgrad as lg")
"""

MAGICS = r"""
cell("%%time\ndef f(x):\n    return np.sum(x * x)\nprint('=', lg.grad(f)(2.0))")
cell("%%time\ndef f(x):\n    return np.sum(x * x * x)\nlg.jit(f)(1.0)")
cell("print('=', lg.grad(f)(2.0))")
cell("%time print('=', lg.grad(lambda x: 5 * x)(2.0))")
cell("%%timeit -n 1 -r 1 -q\nk = 6\ndef g(x):\n    return k * x\nprint('=', lg.grad(g)(2.0))")
cell("%%timeit -n1 -r1 -q k = 7\nprint('=', lg.grad(lambda x: k * x)(2.0))")
cell("%timeit -n 1 -r 1 -q print('=', lg.grad(lambda x: 8 * x)(2.0))")
cell("def helper(x):\n    return 9 * x")
cell("@lg.grad\ndef slope(x):\n    return helper(x) + 0 * f(x)")
cell("import joblib\nprint('=', *joblib.Parallel(2)([joblib.delayed(slope)(2.0)]))")
"""

RELOADING = r'''
MODULE = """
import numpy as np, loopgrad as lg
{extra}

def plain(x):
    """ + repr("A docstring\nof two lines.") + """
    if x < 0:
        pass
    return np.sum(
        {factor} * x
    )

@lg.jit
def decorated(x):
    return {other} * x

class Model:
    def method(self, x):
        return np.sum([{factor} * v for v in (x,)][0])
"""
SHOW = "print('=', slope(1.0), decorated(1.0), model.decorated(1.0), method(1.0))"
cell("%load_ext autoreload\n%autoreload 2")
edit(MODULE.format(extra="", factor=2, other=3))
cell("import model\nfrom model import plain, decorated")
cell("slope, method = lg.grad(plain), lg.jit(model.Model().method)")
cell(SHOW)
for extra, factor, other in [
    ("", 4, 3),
    ("def added():\n    return 6", "added()", 3),
    ("", 4, 5),
    ("print(end='')", 7, 8),  # This makes IPython run the whole module again.
]:
    edit(MODULE.format(extra=extra, factor=factor, other=other))
    cell(SHOW)
'''


def _shown(tmp_path, cells):
    done = subprocess.run(
        processes.script(tmp_path, SESSION + cells), capture_output=True, text=True, timeout=100
    )
    assert done.returncode == 0, done.stdout + done.stderr
    rows = [line.split()[1:] for line in done.stdout.splitlines() if line.startswith("= ")]
    return [[*map(float, row)] for row in rows]


@pytest.mark.slow
def test_timed_cells_and_workers_find_their_source(tmp_path):
    assert _shown(tmp_path, MAGICS) == [[4], [12], [5], [6], [7], [8], [9]]


@pytest.mark.slow
def test_autoreload_reaches_compiled_functions(tmp_path):
    expected = [[2, 3, 3, 2], [4, 3, 3, 4], [6, 3, 3, 6], [4, 5, 5, 4], [7, 8, 8, 7]]
    assert _shown(tmp_path, RELOADING) == expected


@pytest.mark.skipif(sys.version_info < (3, 13), reason="an earlier prompt forgets its input")
def test_the_prompt():
    lines = "import loopgrad as lg\ndef f(x):\n    return x * x\n\ng = lambda x: 3 * f(x)\n"
    done = subprocess.run(
        [sys.executable, "-i"],
        input=lines + "print(lg.grad(g)(2.0))\n",
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert done.stdout.split() == ["12.0"], done.stderr
