"""Write docs/reference/, and the list of supported functions in docs/numpy.md, from the source."""

import importlib
import numbers
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np

from loopgrad.cli import passes
from loopgrad.frontend.boundary import objects
from loopgrad.frontend.library import registry
from loopgrad.frontend.library.numpy import conversion
from loopgrad.frontend.tracer import dispatch, hints
from loopgrad.ops import scalar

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


def _is_supported(function: Any) -> bool:
    if isinstance(function, np.ufunc) and function.__name__ in scalar.UFUNCS:
        return True
    if objects.is_method_of_generator(function):  # Such as np.random.normal.
        return _is_supported(getattr(np.random.RandomState, function.__name__))
    # An object that is indexed, such as np.r_, is listed by its class.
    indexed = (
        not isinstance(function, numbers.Number | str | np.generic | np.ndarray)
        and type(function) in dispatch.FUNCTIONS
    )
    return objects.is_known(function) if callable(function) else indexed


def function_table() -> str:
    """What the frontend's tables hold, by the module that a program takes it from."""
    importlib.import_module("loopgrad.frontend.entry")  # It registers the functions on text.
    for name in filter(str.islower, dispatch.DEFERRED):  # The others are kinds of programs.
        importlib.import_module(name)
    dispatch.load_deferred()
    conversion.register_scalar_types()
    homes = {hints.public_name(each).rpartition(".")[0] for each in list(dispatch.FUNCTIONS)}
    rows = {}
    for home in sorted({*homes, "scipy.special"}):
        module = sys.modules.get(re.sub(r"^np\b", "numpy", home))
        if module and home.partition(".")[0] in ("np", "scipy", "math", "cmath"):
            public = getattr(module, "__all__", vars(module))
            rows[f"`{home}`"] = [x for x in public if _is_supported(vars(module).get(x))]
    methods = vars(np.random.Generator).items()
    rows["`Generator`'s own"] = [name for name, method in methods if objects.is_known(method)]
    attributes = [*dispatch.METHODS, *dispatch.PROPERTIES, "dtype", "ndim", "shape", "size"]
    rows["Arrays' own"] = [name for name in attributes if not name.startswith("_")]
    rows["Ufuncs' own"] = list(registry.UFUNC_METHODS)
    lines = ["| Where | Names |", "|---|---|"]
    for where, names in rows.items():
        listed = ", ".join(f"`{name}`" for name in sorted(sorted(set(names)), key=str.lower))
        lines += [f"| {where} | {listed} |"] if names else []
    return "\n".join(lines)


def numpy_page(text: str) -> str:
    """The page, with a new table between its marks."""
    start, end = _NOTICE.format(source="the frontend's tables"), "\n\n<!-- The list ends here. -->"
    return text[: text.index(start)] + start + function_table() + text[text.index(end) :]


def pages() -> dict[Path, str]:
    names = sorted({path.parent.name for path in ROOT.glob("dialects/*/*.td")})
    found = {name: dialect_page(name) for name in names} | {"passes": passes_page()}
    manual = ROOT / "docs" / "numpy.md"
    reference = {ROOT / "docs" / "reference" / f"{name}.md": text for name, text in found.items()}
    return reference | {manual: numpy_page(manual.read_text(encoding="utf-8"))}


def main() -> None:
    for path, text in pages().items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
