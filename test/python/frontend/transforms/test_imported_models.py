"""What exporters of models write: bytecode, resources, softmax and reshape. Against NumPy."""

import io
import json

import ml_dtypes
import numpy as np
import pytest
from mlir import ir

import loopgrad as lg
from helpers.oracle import assert_same, normal
from loopgrad.cli.main import main
from loopgrad.ir.context import compiling

ELEMENTS = {
    "f64": np.float64,
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "i64": np.int64,
    "i32": np.int32,
    "index": np.int64,
    "i1": np.bool_,
}


def resources(alignment=8, **arrays):
    """Each blob starts with its alignment."""
    head = np.uint32(alignment).tobytes()
    blobs = ", ".join(f'{name}: "0x{(head + x.tobytes()).hex()}"' for name, x in arrays.items())
    return f"\n{{-# dialect_resources: {{ builtin: {{ {blobs} }} }} #-}}\n"


def bytecode(text):
    with compiling():
        ir.Module.parse(text).operation.write_bytecode(stream := io.BytesIO())
    return stream.getvalue()


def softmax(x, axis):
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis, keepdims=True)


def constant(type_, name="w"):
    return f"""func.func @f() -> {type_} {{
      %w = arith.constant dense_resource<{name}> : {type_}
      return %w : {type_}
    }}"""


WEIGHTS = normal(6, 4)
CLASSIFIER = """func.func @classify(%x: tensor<2x3x2xf64>) -> tensor<2x4xf64> {
  %w = arith.constant dense_resource<w> : tensor<6x4xf64>
  %shape = arith.constant dense<[2, 6]> : tensor<2xi64>
  %rows = tensor.reshape %x(%shape) : (tensor<2x3x2xf64>, tensor<2xi64>) -> tensor<2x6xf64>
  %zeros = arith.constant dense<0.0> : tensor<2x4xf64>
  %scores = linalg.matmul ins(%rows, %w : tensor<2x6xf64>, tensor<6x4xf64>)
      outs(%zeros : tensor<2x4xf64>) -> tensor<2x4xf64>
  %out = tensor.empty() : tensor<2x4xf64>
  %y = linalg.softmax dimension(1) ins(%scores : tensor<2x4xf64>)
      outs(%out : tensor<2x4xf64>) -> tensor<2x4xf64>
  return %y : tensor<2x4xf64>
}""" + resources(256, w=WEIGHTS)


@pytest.mark.parametrize("encode", [str, str.encode, bytecode])
def test_a_model_and_its_gradient(encode):
    f, x, seed = lg.from_mlir(encode(CLASSIFIER), "classify"), normal(2, 3, 2), normal(2, 4, seed=1)
    y = softmax(x.reshape(2, 6) @ WEIGHTS, 1)
    assert_same(f(x), y)
    expected = (y * (seed - np.sum(seed * y, 1, keepdims=True))) @ WEIGHTS.T
    assert_same(lg.grad(lambda x, seed: np.sum(f(x) * seed))(x, seed), expected.reshape(x.shape))


@pytest.mark.parametrize("name", ["model.mlirbc", "model.mlir"])
def test_the_command_runs_bytecode(name, tmp_path, capsys):
    (tmp_path / name).write_bytes(bytecode(CLASSIFIER))
    np.save(tmp_path / "x.npy", x := normal(2, 3, 2))
    assert main(["run", str(tmp_path / name), str(tmp_path / "x.npy"), "--json"]) == 0
    (result,) = json.loads(capsys.readouterr().out)["results"]
    assert_same(np.array(result["value"]), softmax(x.reshape(2, 6) @ WEIGHTS, 1))


def test_bytecode_that_is_cut_short_at_any_byte():
    whole = bytecode(constant("tensor<2xf64>") + resources(w=np.ones(2)))
    for size in range(4, len(whole)):
        with pytest.raises(lg.CompileError, match=r"(?s)cannot read the bytecode.*cut short"):
            lg.from_mlir(whole[:size], "f")


def test_bytecode_with_a_name_that_is_not_utf8():
    data = bytecode("func.func @unique() { return }").replace(b"unique", b"uniq\xffe")
    with pytest.raises(lg.CompileError, match="not valid UTF-8"):
        lg.from_mlir(data, "f")


def test_an_error_in_bytecode_names_the_line_that_it_was_made_from():
    text = """func.func @f(%x: f64) -> f64 {
      %y = llvm.fneg %x : f64 loc("model.py":7:1)
      return %y : f64
    }"""
    with pytest.raises(lg.CompileError, match=r"model.py:7: 'llvm.fneg' is not supported"):
        lg.from_mlir(bytecode(text), "f")


@pytest.mark.parametrize("element", ELEMENTS)
def test_resources_of_each_element_type(element):
    dtype = ELEMENTS[element]
    matrix = np.array([[-2.5, 0, 1, 7, 3], [300, 0, -1, 0.125, 9]]).astype(dtype)
    same, single = np.full(9, 3).astype(dtype), np.array(5).astype(dtype)
    types = [f"tensor<{shape}{element}>" for shape in ("2x5x", "9x", "", "0x3x")]
    lines = [f"%{k} = arith.constant dense_resource<w{k}> : {t}" for k, t in enumerate(types)]
    text = f"""func.func @f() -> ({", ".join(types)}) {{
      {" ".join(lines)}
      return %0, %1, %2, %3 : {", ".join(types)}
    }}""" + resources(w0=matrix, w1=same, w2=single, w3=matrix[:0])
    expected = matrix, same, single, np.zeros((0, 3), dtype)
    for found, wanted in zip(lg.from_mlir(text, "f")(), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)
        assert element == "index" or found.dtype == dtype


def test_resources_of_one_name_in_different_modules():
    first, second = normal(3), normal(3, seed=1)
    f, g = (lg.from_mlir(constant("tensor<3xf64>") + resources(w=x), "f") for x in (first, second))
    assert_same((f(), g(), lg.jit(lambda: f() - g())()), (first, second, first - second))
    with pytest.raises(lg.CompileError, match="no data"):
        lg.from_mlir(constant("tensor<3xf64>"), "f")


@pytest.mark.parametrize("encode", [str, bytecode])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (constant("tensor<3xf64>", "__elided__"), "was elided"),
        (constant("tensor<3xf64>") + resources(other=np.ones(3)), "no data for this resource"),
        (constant("tensor<3xf64>") + resources(w=np.ones(2)), "has 16 bytes, but .* takes 24"),
        (constant("tensor<3xf64>") + resources(w=np.ones(4)), "has 32 bytes, but .* takes 24"),
    ],
    ids=["elided", "missing", "short", "long"],
)
def test_a_bad_resource_is_refused_at_its_line(text, message, encode):
    with pytest.raises(lg.CompileError, match=message) as raised:
        lg.from_mlir(encode(text), "f")
    assert raised.value.lineno == 2


def softmax_module(type_, axis):
    return f"""func.func @f(%x: {type_}, %out: {type_}) -> {type_} {{
      %y = linalg.softmax dimension({axis}) ins(%x : {type_}) outs(%out : {type_}) -> {type_}
      return %y : {type_}
    }}"""


@pytest.mark.parametrize(
    ("type_", "shape", "axis"),
    [("5", (5,), 0), ("?x1x?", (3, 1, 4), 0), ("2x1", (2, 1), 1), ("?x?", (2, 0), 1)],
)
def test_softmax_and_its_derivatives(type_, shape, axis):
    type_ = f"tensor<{type_}xf64>"
    f = lg.from_mlir(softmax_module(type_, axis), "f")
    x, seed = 1000 + normal(*shape), normal(*shape, seed=1)  # Unshifted, these would overflow.
    y = softmax(x, axis)
    slope = y * (seed - np.sum(seed * y, axis, keepdims=True))  # The Jacobian is symmetric.

    def both_modes(x, seed):
        gradient = lg.grad(lambda x: np.sum(f(x, seed) * seed))(x)
        return *lg.jvp(lambda x: f(x, seed), (x,), (seed,)), gradient

    assert_same(lg.jit(both_modes)(x, seed), (y, slope, slope))


@pytest.mark.parametrize("element", ["f32", "f16", "bf16"])
def test_softmax_in_narrow_types(element):
    type_, dtype = f"tensor<2x3000x{element}>", ELEMENTS[element]
    x = normal(2, 3000).astype(dtype)
    x[0, ::2] = -np.inf
    found = lg.from_mlir(softmax_module(type_, 1), "f")(x, x)
    assert found.dtype == dtype
    tolerance = max(float(ml_dtypes.finfo(dtype).eps), 1e-6)
    np.testing.assert_allclose(found.astype(float), softmax(x.astype(float), 1), tolerance, 6e-8)


def test_softmax_is_checked():
    f = lg.from_mlir(softmax_module("tensor<?xf64>", 0), "f")
    with pytest.raises(ValueError, match=r"extents differ in 'linalg\.softmax'"):
        f(np.ones(3), np.ones(4))
    with pytest.raises(lg.CompileError, match="needs floating-point"):
        lg.from_mlir(softmax_module("tensor<3xi32>", 0), "f")


def reshape(type_, shape, result):
    text = f"""func.func @f(%x: {type_}, %shape: {shape}) -> {result} {{
      %y = tensor.reshape %x(%shape) : ({type_}, {shape}) -> {result}
      return %y : {result}
    }}"""
    return lg.from_mlir(text, "f")


@pytest.mark.parametrize("element", ["i32", "i64", "index"])
def test_reshape_to_a_shape_that_only_the_run_knows(element):
    f = reshape("tensor<?x?xf64>", f"tensor<3x{element}>", "tensor<?x2x?xf64>")
    x = normal(4, 3).T

    def shape(*sizes):
        return np.array(sizes, ELEMENTS[element])

    assert_same(f(x, shape(3, 2, 2)), x.reshape(3, 2, 2))
    assert_same(f(x, shape(1, 2, 6)), x.reshape(1, 2, 6))
    assert_same(f(x[:0], shape(5, 2, 0)), np.zeros((5, 2, 0)))
    for sizes, message in (
        ((3, 2, 3), "changes the number of elements"),
        ((2, 3, 2), "extents differ"),
        ((-3, 2, -2), "negative"),
    ):
        with pytest.raises(ValueError, match=message):
            f(x, shape(*sizes))
    with pytest.raises(MemoryError):
        f(x, shape(2**31 - 1, 2, 2**31 - 1))


def test_the_gradient_of_a_reshape():
    f = reshape("tensor<?xf64>", "tensor<2xi64>", "tensor<?x?xf64>")
    x, gradient = normal(6), lg.grad(lambda x, shape: np.sum(f(x, shape)[-1] ** 2))
    for rows in (2, 3):
        expected = np.where(np.arange(6) >= 6 - 6 // rows, 2 * x, 0)
        assert_same(gradient(x, np.array([rows, 6 // rows])), expected)


def test_reshape_to_and_from_rank_zero():
    to_scalar = reshape("tensor<?xf64>", "tensor<0xi64>", "tensor<f64>")
    assert to_scalar(np.array([2.0]), np.zeros(0, int)) == 2
    with pytest.raises(ValueError, match="number of elements"):
        to_scalar(np.ones(2), np.zeros(0, int))
    from_scalar = reshape("tensor<f64>", "tensor<2xi64>", "tensor<?x1xf64>")
    assert_same(from_scalar(2.0, np.array([1, 1])), np.array([[2.0]]))
