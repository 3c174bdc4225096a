"""Folders stay small, and the tests mirror them."""

import ast
import re
import subprocess

import pytest

from helpers.paths import ROOT

SOURCE, TESTS, LIT = ROOT / "python" / "loopgrad", ROOT / "test" / "python", ROOT / "test" / "lit"
MOST_MODULES = 22
WITHOUT_A_PACKAGE = {"fuzzing", "project", "released"}


def folders(root, pattern):
    """Those under `root` that have such a file, as paths from there."""
    return {str(path.parent.relative_to(root)) for path in root.rglob(pattern)} - {"."}


def has_a_quick_test(path):
    """Whether a file has a test that is not marked slow. The quick tier takes each of those."""
    statements = ast.parse(path.read_text(encoding="utf-8")).body
    if any(re.match(r"pytestmark = .*mark\.slow", ast.unparse(each)) for each in statements):
        return False
    return any(
        "pytest.mark.slow" not in map(ast.unparse, each.decorator_list)
        for each in statements
        if isinstance(each, ast.FunctionDef) and each.name.startswith("test_")
    )


def test_no_folder_has_many_modules():
    sizes = {
        folder: len([path for path in (SOURCE / folder).glob("*.py") if path.stem != "__init__"])
        for folder in {".", *folders(SOURCE, "*.py")}
    }
    assert {folder: size for folder, size in sizes.items() if size > MOST_MODULES} == {}


def test_each_folder_of_tests_mirrors_a_package_or_a_module():
    strays = [
        folder
        for folder in folders(TESTS, "test_*.py") - WITHOUT_A_PACKAGE
        if not (SOURCE / folder / "__init__.py").exists() and not (SOURCE / f"{folder}.py").exists()
    ]
    assert strays == []
    assert list(TESTS.glob("test_*.py")) == []


def test_every_package_is_in_the_quick_tier():
    """So is each subpackage that has a folder of tests. That tier runs all the lit tests."""
    packages = {folder for folder in folders(SOURCE, "__init__.py") if "/" not in folder}
    missing = [
        folder
        for folder in sorted(packages | folders(TESTS, "test_*.py"))
        if not any(map(has_a_quick_test, (TESTS / folder).rglob("test_*.py")))
        and not any((LIT / folder).rglob("*.mlir"))
    ]
    assert missing == []


@pytest.mark.parametrize(
    ("source", "is_quick"),
    [
        ("def test_one(): ...", True),
        ("@pytest.mark.slow\ndef test_one(): ...\ndef helper(): ...", False),
        ("pytestmark = [other, pytest.mark.slow]\ndef test_one(): ...", False),
    ],
)
def test_slow_marks_are_seen(source, is_quick, tmp_path):
    (path := tmp_path / "test_some.py").write_text(source)
    assert has_a_quick_test(path) == is_quick


@pytest.mark.parametrize("target", ["sanitize-address", "test-opencl"])
def test_the_makefile_names_tests_that_exist(target):
    command = ["make", "--dry-run", "--old-file=build", target]
    paths = re.findall(r"test/python/\S+", subprocess.check_output(command, cwd=ROOT, text=True))
    assert paths and [path for path in paths if not (ROOT / path).exists()] == []
