"""loopgrad-opt, given the stage "input" and the compiler's passes, does what the compiler does."""

import re
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from mlir import ir

import loopgrad as lg
from helpers.suite import CASES, floats
from loopgrad import passes
from loopgrad.driver import pipeline
from loopgrad.driver.options import CompileOptions
from loopgrad.ir import walk
from loopgrad.ir.context import compiling
from loopgrad.targets.cpu.lowering import codegen
from loopgrad.targets.cpu.lowering.lower import TO_LLVM

OPT = Path(sysconfig.get_path("scripts"), "loopgrad-opt")
SPLIT = "\n// -----\n"
PROGRAMS = "layer", "scatters", "while, small", "rnn, small", "fixed point", "budget, counted"
# MLIR prints no location for a loop's arguments, so the parser gives them their place in the text.
_PLACE_IN_TEXT = re.compile(r'"(-|<stdin>)":\d+:\d+')


def compiled(name, target):
    function, args, derive = CASES[name]
    return lg.jit(derive(function) if derive else function, target=target), args


def opt(textual_pipeline, *modules):
    """One process for all modules. Each has its own context there."""
    command = [OPT, f"--pass-pipeline={textual_pipeline}", "--split-input-file"]
    done = subprocess.run(command, input=SPLIT.join(modules), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return [text.strip() for text in done.stdout.split(SPLIT)]


def as_shown(text, stage, target):
    """A GPU's last stage is shown as its code."""
    if stage != "target":
        return text
    with compiling():
        module = ir.Module.parse(text)
        return CompileOptions.named(target).backend.text(module.operation).strip()


def assert_same_stages(lowered, target, stages=pipeline.STAGES[1:]):
    inputs = [each.text("input", locations=True) for each in lowered]
    for stage in stages:
        (textual_pipeline,) = {each.pipeline(stage) for each in lowered}
        for each, found in zip(lowered, opt(textual_pipeline, *inputs), strict=True):
            texts = as_shown(found, stage, target), each.text(stage).strip()
            by_opt, by_compiler = (_PLACE_IN_TEXT.sub("", text) for text in texts)
            assert by_opt == by_compiler


@pytest.mark.slow
@pytest.mark.parametrize("target", ["avx2", "opencl-generic", "npu-910b"])
def test_each_stage_of_several_programs(target, empty_store):
    calls = [compiled(name, target) for name in PROGRAMS]
    assert_same_stages([function.lower(*args) for function, args in calls], target)


def test_passes_that_depend_on_the_module(empty_store):
    lowered = lg.grad(lambda x: np.sum(np.sqrt(x)), check_finite=True).lower(floats(5))
    assert "check-finite" in lowered.pipeline("differentiated")
    assert_same_stages([lowered], "cpu", ["differentiated"])


def test_the_input_without_locations(empty_store):
    function, args = compiled("rnn, small", "avx2")
    lowered = function.lower(*args)
    assert "suite.py" in lowered.text("input", locations=True)
    assert "loc(" not in lowered.text("input")
    assert passes.run(lowered.text(), lowered.pipeline("input")) == lowered.text()
    assert passes.run(lowered.text(), lowered.pipeline("scheduled")) == lowered.text("scheduled")
    with pytest.raises(ValueError, match="only the stage"):
        lowered.text("scheduled", locations=True)
    with pytest.raises(ValueError, match="the stage must be one of"):
        lowered.pipeline("fused")


@pytest.mark.slow
def test_a_pinned_plan(empty_store):
    product, args = lg.jit(np.matmul), (floats(61, 83), floats(83, 97))
    default = product.lower(*args).text("scheduled")
    (kernel,) = lg.kernels(product, *args)
    lg.pin(kernel, "unroll = [3, 1, 1]")
    assert product.lower(*args).text("scheduled") != default
    assert_same_stages([product.lower(*args)], "cpu", ["scheduled"])


@pytest.mark.slow
def test_a_call_gives_llvm_the_parts_that_the_pass_makes(empty_store, monkeypatch):
    """A call compiles the traced module itself, and not a text of it."""
    given, emit_all = [], codegen.emit_all

    def recording(parts):
        for part in parts:
            given.append(str(part).strip())
            yield part

    monkeypatch.setattr(codegen, "emit_all", lambda parts, cpu: emit_all(recording(parts), cpu))
    function, args = compiled("lstm", "cpu")
    function(*args)
    lowered = function.lower(*args)
    rest = f"lower-to-cpu{{parts=true}},builtin.module({','.join(TO_LLVM)}))"
    in_parts = re.sub(r"\)$", f",{rest}", lowered.pipeline("scheduled"))
    (text,) = opt(in_parts, lowered.text("input", locations=True))
    with compiling():
        module = ir.Module.parse(text)
        found = [op.get_asm(use_local_scope=True).strip() for op in walk.ops(module.body)]
    assert len(given) > 1 and found == given


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pendulum", "budget, nested"])
def test_a_compile_does_not_normalize_its_own_ir(name, tmp_path, empty_store, monkeypatch):
    """That would turn careful derivatives into scalar loops. An artifact has those too."""
    monkeypatch.setattr("loopgrad.transforms.normalize.normalize", lambda _: pytest.fail("it did"))
    function, args = compiled(name, "npu-910b")
    function.export(tmp_path / "program.lgx", *args)
