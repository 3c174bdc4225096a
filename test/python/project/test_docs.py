"""The manual: its examples run and give what they say, and its links lead somewhere."""

import ast
import re
import runpy
import shlex
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest

import run as benchmarks

ROOT = Path(__file__).parents[3]
PAGES = {path.stem: path for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}

# There may be no GPU, and there is little time.
CHANGED = {'"sm_90"': '"cpu"', "seconds=20": "trials=2", "seconds=5": "trials=2"}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text(encoding="utf-8"), re.S)


def _checked(line):
    """An expression whose comment starts with a value must give that value."""
    found = re.fullmatch(r"(\S.*?)  # (?:about )?(True|[-\d.]*\d|[\[(][-\d., ()\]]*[\])]).*", line)
    if not found or not isinstance(ast.parse(found[1]).body[0], ast.Expr):
        return line
    expected = np.ravel(ast.literal_eval(found[2])).tolist()
    return f"np.testing.assert_allclose(np.ravel([{found[1]}]), {expected}, rtol=1e-4)"


def run_examples(page, folder):
    code = "\n".join(map(_checked, "\n".join(blocks(page, "python")).splitlines()))
    for old, new in CHANGED.items():
        code = code.replace(old, new)
    path = folder / "examples.py"
    path.write_text(code)
    return runpy.run_path(str(path))


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_python_examples(page, tmp_path, monkeypatch, empty_store):
    monkeypatch.chdir(tmp_path)
    run_examples(page, tmp_path)


def test_a_value_in_a_comment_is_checked():
    exec(_checked("1 / 4  # 0.25, exactly"))
    with pytest.raises(AssertionError):
        exec(_checked("np.arange(2)  # [0, 2]"))


def test_the_architecture_shows_real_ir(tmp_path, empty_store):
    def lines(text):
        return [re.sub(r"%[\w#]+(:\d+)?|#map\d*", "%", line.strip()) for line in text.splitlines()]

    made = run_examples("architecture", tmp_path)
    stages = "input", "differentiated", "scheduled", "target"
    excerpts = [("lowered", stage) for stage in stages]
    excerpts += [("aliased", "input"), ("budgeted", "differentiated")]
    for (name, stage), shown in zip(excerpts, blocks("architecture", "mlir"), strict=True):
        real = iter(lines(made[name].text(stage)))
        for line in lines(shown):
            pattern = ".*".join(map(re.escape, line.split("...")))
            assert any(re.fullmatch(pattern, each) for each in real), (stage, line)


@pytest.mark.slow
@pytest.mark.parametrize("page", ["commands", "passes"])
def test_commands_print_what_the_manual_shows(page, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    sessions = "".join(blocks(page, "console"))
    shown = re.findall(
        r"^\$ (loopgrad(?: run| passes|-opt) .*)\n((?:(?!\$ ).*\n)*)", sessions, re.M
    )
    assert shown
    for command, output in shown:
        program, *words = shlex.split(command)
        path = Path(sysconfig.get_path("scripts"), program)
        assert subprocess.check_output([path, *words], cwd=tmp_path, text=True) == output


def test_the_files_that_the_manual_names_exist():
    folders = [
        ROOT / x for x in ("", "test/python", "python/loopgrad", "python/loopgrad/targets/cpu")
    ]
    text = "".join(path.read_text(encoding="utf-8") for path in PAGES.values())
    named = set(re.findall(r"`(\w[\w/]*/\w+\.(?:py|td|h|mlir|html\.jinja))`", text))
    assert len(named) > 50
    assert not {name for name in named if not any((each / name).exists() for each in folders)}


@pytest.mark.parametrize("page", PAGES)
def test_links(page):
    text = re.sub(r"```.*?```|`.*?`", "", PAGES[page].read_text(encoding="utf-8"), flags=re.S)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in titles]


def test_a_suite_rewrites_only_its_part_of_the_benchmarks():
    page = PAGES["benchmarks"].read_text(encoding="utf-8")
    suites = (path for path in ROOT.glob("benchmarks/*.py") if "\ndef run(" in path.read_text())
    assert sorted(benchmarks.suites()) == sorted(path.stem for path in suites)
    before, after = benchmarks.with_block(page, "call", "\\1 new").split("\n\\1 new\n\n")
    assert page.startswith(before) and page.endswith(after)
    assert before.endswith("suite call. -->\n") and "<!--" not in page[len(before) : -len(after)]
