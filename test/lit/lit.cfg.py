"""The lit suite. Run it with the virtual environment's lit, or with `make test`."""

import os
import sysconfig
from pathlib import Path

import lit.formats
import llvm

config = globals()["config"]  # lit provides it.
config.name = "loopgrad"
config.suffixes = [".mlir"]
config.test_format = lit.formats.ShTest()
config.test_source_root = str(Path(__file__).parent)
config.test_exec_root = str(Path(__file__).parents[2] / "build" / "lit")

folders = sysconfig.get_path("scripts"), os.path.join(next(iter(llvm.__path__)), "bin")
config.environment["PATH"] = os.pathsep.join([*folders, config.environment["PATH"]])
config.environment["LOOPGRAD_CACHE_DIR"] = os.path.join(config.test_exec_root, "cache")

# Plans must not depend on the machine that runs the tests.
config.substitutions += [
    ("%{choose-plans}", '--choose-plans="target=avx2 threads=2"'),
    ("%{lower-to-cpu}", "--lower-to-cpu=target=avx2"),
]
