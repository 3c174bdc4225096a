"""Effects come from ODS, and an op that claims nothing gets the safe answers."""

import importlib
import re
from pathlib import Path

import pytest
from mlir import ir

from loopgrad.ir import enums, traits, walk
from loopgrad.ir.context import compiling
from loopgrad.transforms.dead_code import remove_dead_code

DIALECTS = "diff", "sched", "device", "npu"
# The pages do not list an allocation that is declared on a result. A program is only a symbol.
UNLISTED = "diff.tape", "npu.buffer", "npu.program"

MODULE = """
func.func private @g(%x: f64) -> f64 {{
  return %x : f64
}}
func.func @f(%x: f64, %n: index, %holds: i1, %a: memref<8xf64>, %t: !diff.tape<f64>) {{
  {op}
  return
}}
"""
FILL = """linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
    outs(%a : memref<8xf64>) { ^bb0(%old: f64): linalg.yield %x : f64 }"""

# An op; whether it is dead if it is unused; whether it is free of effects.
CASES = [
    ("%y = math.sin %x : f64", True, True),
    ("%y = tensor.empty(%n) : tensor<?xf64>", True, True),
    ("%y = diff.tape : !diff.tape<f64>", True, True),
    ("%y = diff.push %t, %x : !diff.tape<f64>, f64", True, True),
    ("%y = diff.checkpoint @g(%x) {diff.repeated} : (f64) -> f64", True, True),
    ("%y = device.load %n : f64", True, False),
    ("%y = memref.load %a[%n] : memref<8xf64>", True, False),
    ("%y = diff.checkpoint @g(%x) : (f64) -> f64", False, False),
    ("%y = diff.trim %t : !diff.tape<f64>", False, False),
    ("%y = func.call @g(%x) : (f64) -> f64", False, False),
    ("%y = sched.clock", False, False),
    ('cf.assert %holds, "no"', False, False),
    ("device.store %x, %n : f64", False, False),
    (FILL, False, False),
]


@pytest.mark.parametrize(("text", "is_dead", "is_free"), CASES)
def test_effects(text, is_dead, is_free):
    with compiling():
        module = ir.Module.parse(MODULE.format(op=text))
        function = walk.functions(module.operation)["f"]
        op = walk.ops(walk.body(function))[0]
        assert (traits.is_dead_if_unused(op), traits.is_effect_free(op)) == (is_dead, is_free)
        assert traits.may_raise(op) == (not is_dead and op.name != "sched.clock")
        remove_dead_code(function)
        assert len(walk.ops(walk.body(function))) == (1 if is_dead else 2)


def test_only_integer_division_is_not_speculatable_arithmetic():
    with compiling():
        arithmetic = {name for name in traits.TABLE if traits.is_arithmetic(name)}
        unsafe = {name for name in arithmetic if not traits.is_speculatable_arithmetic(name)}
        assert traits.is_speculatable_arithmetic("arith.divf")
    stems = "divsi divui remsi remui floordivsi ceildivsi ceildivui".split()
    assert unsafe == traits.INTEGER_DIVISIONS == {f"arith.{stem}" for stem in stems}


def test_every_row_is_of_an_op_that_exists():
    with compiling():
        exists = ir.Context.current.is_registered_operation
        assert [name for name in traits.TABLE if not exists(name)] == []


def test_an_op_without_a_row_claims_nothing():
    row = traits.of("tensor.gather")
    assert (row.derivative, row.batching) == (traits.Derivative.BY_RULE, traits.Batching.LOOP)
    assert traits.is_costly("math.erf")


@pytest.mark.parametrize("dialect", DIALECTS)
def test_each_of_our_ops_declares_its_effects_and_has_an_example(dialect):
    module = importlib.import_module(f"loopgrad.ir.dialects.{dialect}")
    page = Path(module.__file__).with_suffix(".md").read_text(encoding="utf-8")
    sections = re.findall(r"^### `([\w.]+)`(.*?)(?=^###? |\Z)", page, re.MULTILINE | re.DOTALL)
    assert len(sections) > 5
    for name, text in sections:
        assert re.search(r"```mlir\n[^`]*" + re.escape(name), text), name
        assert name in UNLISTED or re.search(
            "MemoryEffectOpInterface|RecursiveMemoryEffects", text
        ), name


def test_an_enum_has_only_its_cases():
    with compiling():
        assert enums.case(enums.attribute("npu.pipe", "mte2")) == "mte2"
        with pytest.raises(ir.MLIRError, match="for a pipe, got: mte4"):
            enums.attribute("npu.pipe", "mte4")
