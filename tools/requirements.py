"""Print what a development environment needs, with the named extras, from pyproject.toml."""

import sys
import tomllib
from pathlib import Path


def main() -> None:
    settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
    project = settings["project"]
    needed = ["cmake", "ninja", *settings["build-system"]["requires"], *project["dependencies"]]
    for extra in ["dev", *sys.argv[1:]]:
        needed += project["optional-dependencies"][extra]
    print("\n".join(dict.fromkeys(needed)))


if __name__ == "__main__":
    main()
