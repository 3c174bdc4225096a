"""Write docs/reference/ from the dialects' ODS and the passes' docstrings."""

import importlib
import re
from pathlib import Path

from loopgrad.cli import passes

ROOT = Path(__file__).parents[1]
_NOTICE = "<!-- Written by `make docs`. Change {source} instead. -->\n\n"

# What mlir-tblgen says about the C++ side, which a reader of IR has no use for.
_NOISE = re.compile(
    r"""^<!--.*$ | ^\[TOC\]$ | ^(?:Traits|Interfaces|Effects):.*$ | [ ]\(::loopgrad::.*\)$
    | ^\#{4}[ ](?:Attributes|Parameters):\n\n(?:.+\n)*
    | ^Syntax:\n\n```\n[!\#](?:.+\n)*
    | ^\#\#[ ]Enums\n[\s\S]*""",
    re.VERBOSE | re.MULTILINE,
)


def dialect_page(name: str) -> str:
    """The page that the build generated beside the dialect's Python classes, tidied."""
    module = importlib.import_module(f"loopgrad.ir.dialects.{name}")
    text = Path(str(module.__file__)).with_suffix(".md").read_text(encoding="utf-8")
    text = re.sub(r"\n{3,}", "\n\n", _NOISE.sub("", text))
    return _NOTICE.format(source=f"dialects/{name}/") + text.strip() + "\n"


def passes_page() -> str:
    lines = [
        "# Passes",
        "",
        "Each is a flag of [`loopgrad-opt`](../commands.md#loopgrad-opt). Options follow an equals",
        'sign, as in `--differentiate="func=f wrt=0,2"`.',
    ]
    for each in passes.descriptions(with_users=False):
        lines += ["", f"## `--{each.name}`", "", each.text]
        if each.options:
            lines += ["", "| Option | Default | Meaning |", "|---|---|---|"]
        for name, _, default, meaning in each.options:
            lines.append(f"| `{name}` | {f'`{default}`' if default else 'none'} | {meaning} |")
    return _NOTICE.format(source="the passes' docstrings") + "\n".join(lines) + "\n"


def pages() -> dict[Path, str]:
    names = sorted({path.parent.name for path in ROOT.glob("dialects/*/*.td")})
    found = {name: dialect_page(name) for name in names} | {"passes": passes_page()}
    return {ROOT / "docs" / "reference" / f"{name}.md": text for name, text in found.items()}


def main() -> None:
    for path, text in pages().items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
