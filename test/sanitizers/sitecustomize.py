"""Makes each Python process load the runtime and the simulator that `make sanitize` has built."""

import os
import sys
from importlib.machinery import PathFinder


class Sanitized:
    @staticmethod
    def find_spec(name, *_):
        if name in ("loopgrad.runtime._native", "loopgrad.runtime._simulator"):
            found = PathFinder.find_spec(name, [os.environ["SANITIZED_BUILD"]])
            assert found, f"{name} has not been built"
            return found
        return None


sys.meta_path.insert(0, Sanitized)
