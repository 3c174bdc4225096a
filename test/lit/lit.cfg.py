"""The lit suite. Run it with the virtual environment's lit, or with `make test`."""

import os
import sysconfig
from pathlib import Path

import lit.formats
import llvm

config = globals()["config"]  # lit provides it.
config.name = "loopgrad"
config.suffixes = [".mlir"]
config.excludes = ["Inputs"]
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
for name, target in (("gpu", "sm_80"), ("npu", "npu-910b")):
    plans, option = f"--choose-plans=target={target}", f"=target={target}"
    placed = (
        f"--plan-buffers=small=65536 {plans} --lower-to-addresses {plans} --place-loops{option}"
    )
    config.substitutions += [
        (f"%{{{name}-placed}}", f"--normalize --fuse --widen-halves {placed}"),
        (f"%{{{name}-tasks}}", f"--outline-tasks{option}"),
    ]
