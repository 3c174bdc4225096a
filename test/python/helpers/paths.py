"""Folders of the repository that tests read."""

from pathlib import Path

ROOT = Path(__file__).parents[3]
EXAMPLES = ROOT / "examples"
RELEASED = ROOT / "test" / "python" / "released"
