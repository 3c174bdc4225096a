"""The examples, the generated reference and the package as a whole."""

import importlib.metadata
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import loopgrad as lg

ROOT = Path(__file__).parents[3]


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")


def test_projectile():
    speed, height, gravity = 30.0, 1.5, 9.81
    in_vacuum = np.arctan(speed / np.sqrt(speed**2 + 2 * gravity * height))
    assert example("projectile")["best_angle"](speed, 0.0) == pytest.approx(in_vacuum, abs=1e-3)


def test_gaussian_process():
    found = example("gaussian_process")
    assert np.exp(found["best"][2]) == pytest.approx(0.2, rel=0.1)
    mean, _ = found["predict"](found["best"], *found["data"], found["grid"])
    np.testing.assert_allclose(mean[:-1], found["signal"](found["grid"][:-1]), atol=0.12)


def test_heat():
    assert example("heat")["fit"](0.11) == pytest.approx(0.11)


@pytest.mark.slow
def test_vortices():
    assert example("vortices")["fit"](0.02) == pytest.approx(0.02)


@pytest.mark.slow
def test_epidemic():
    made = example("epidemic")
    found = made["fit"](made["Rates"](contact=0.35, travel=0.1))
    assert (found.contact, found.travel) == pytest.approx((0.35, 0.1), rel=0.15)


def test_alignment():
    signal = np.arange(5.0)
    matches = example("alignment")["align"](signal, np.repeat(signal, 2))
    np.testing.assert_allclose(matches, np.repeat(np.eye(5), 2, axis=1), atol=1e-9)


def test_neural_ode():
    before, after = example("neural_ode")["train"](steps=100)
    assert after < before / 50


def test_inversion():
    misfit, error = example("inversion")["invert"](rounds=20)
    assert misfit < 0.02 and error < 0.4


def test_power():
    power = lg.from_mlir((ROOT / "examples" / "power.mlir").read_text(), "power")
    assert lg.value_and_grad(power)(2.0, 10) == (1024, 5120)


def test_the_reference_is_current():
    pages = runpy.run_path(str(ROOT / "tools" / "reference.py"))["pages"]()
    for path, text in pages.items():
        assert path.read_text(encoding="utf-8") == text, "run `make docs`"


def test_the_version_is_the_package_s():
    assert importlib.metadata.version("loopgrad") == lg.__version__


@pytest.mark.parametrize("module", ["loopgrad", "loopgrad.runtime.executable", "loopgrad.cli.main"])
def test_importing_loads_no_compiler(module):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    compiler = "mlir", "llvm", "loopgrad.ir", "loopgrad.frontend", "loopgrad.driver"
    assert module in loaded.stdout.split()
    found = {name for name in loaded.stdout.split() if name.startswith(compiler)}
    # These define `Compiled`, and import the rest of the driver at its first compile.
    assert found == {f"loopgrad.driver{name}" for name in ("", ".compiled", ".specialization")}


@pytest.mark.slow
def test_layer(empty_store):
    result = runpy.run_path(str(ROOT / "examples" / "layer.py"))["tune"](trials=2)
    assert (result.trials, result.failed) == (2, 0)
