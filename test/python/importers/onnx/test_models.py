"""ONNX's models, beside ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import loopgrad as lg
from helpers.onnx_models import layers, parsed
from helpers.oracle import assert_same
from helpers.suite import floats
from loopgrad import onnx_backend, runtime

_LOOP = """(double[3] x, double[3,3] w, int64 n, double bound) => (double[3] y, double[?,3] all) {
  go = Constant<value = bool {1}>()
  y, all = Loop(n, go, x) <body = step (int64 k, bool flag, double[3] h)
      => (bool more, double[3] next, double[3] row) {
    product = MatMul(h, w)
    total = ReduceSum<keepdims = 0>(product)
    zero = Constant<value = double {0}>()
    positive = Greater(total, zero)
    next = If(positive) <
      then_branch = up () => (double[3] a) { a = Tanh(product) },
      else_branch = down () => (double[3] b) { b = Add(product, x) }>
    row = Sin(next)
    more = Less(total, bound)
  }>
}"""
_SCAN = """(double[2] h, double[2,5] xs, double[2,2] w) => (double[2] last, double[2,5] all) {
  last, all = Scan(h, xs) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
    scan_output_axes = [1], body = step (double[2] a, double[2] x) => (double[2] b, double[2] row) {
    product = MatMul(a, w)
    total = Add(product, x)
    b = Tanh(total)
    row = Mul(b, x)
  }>
}"""


def _by_the_runtime(model, inputs):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return tuple(
        session.run(
            None, {x.name: np.asarray(y) for x, y in zip(session.get_inputs(), inputs, strict=True)}
        )
    )


def _doubles(*shape, seed=0):
    return floats(*shape, seed=seed).astype(float)


@pytest.mark.parametrize("steps, bound", [(6, 1e9), (6, 0.0), (1, 1e9)])
def test_a_loop_with_a_branch(steps, bound):
    model = parsed(_LOOP)
    inputs = [_doubles(3), _doubles(3, 3, seed=2), np.int64(steps), np.float64(bound)]
    assert_same(tuple(onnx_backend.run_model(model, inputs)), _by_the_runtime(model, inputs))
    function = lg.from_onnx(model)
    lg.check_grad(lambda x, w: sum(map(np.sum, function(x, w, *inputs[2:]))), *inputs[:2])
    assert all(op in function.lower(*inputs).text() for op in ("scf.while", "scf.if"))


def _counted_loop(condition):
    return parsed(f"""(int64 n, double[1] x) => (double[1] y)
      <bool yes = {{1}}, double top = {{5}}> {{
      y = Loop(n, "", x) <body = step (int64 k, bool flag, double[1] h)
          => (bool more, double[1] z) {{
        z = Add(h, h)
        more = {condition}
      }}>
    }}""")


@pytest.mark.parametrize("condition", ["Identity(flag)", "Identity(yes)", "And(flag, yes)"])
def test_a_counted_loop_needs_no_condition(condition):
    assert onnx_backend.run_model(_counted_loop(condition), [np.int64(6), np.ones(1)])[0] == 64


@pytest.mark.parametrize("condition", ["Less(z, top)", "Not(flag)"])
def test_a_condition_that_only_the_runtime_heeds_is_refused(condition):
    model, inputs = _counted_loop(condition), [np.int64(6), np.ones(1)]
    with pytest.raises(lg.CompileError, match=r"<onnx>:1: Loop .* ONNX Runtime stops on it"):
        lg.from_onnx(model)(*inputs)
    with pytest.warns(lg.FallbackWarning):
        found = onnx_backend.run_model(model, inputs, fallback=True)
    assert_same(tuple(found), _by_the_runtime(model, inputs))


def test_a_scan():
    model, inputs = parsed(_SCAN), [_doubles(2), _doubles(2, 5), _doubles(2, 2)]
    function = lg.from_onnx(model)
    assert_same(function(*inputs), _by_the_runtime(model, inputs))
    lg.check_grad(lambda *xs: np.sum(function(*xs)[1] ** 2), *inputs)


def test_a_network_at_several_sizes():
    model = layers()
    prepared = onnx_backend.prepare(model)
    for batch in (1, 3):
        x = floats(batch, 3, 8, 8)
        assert_same(prepared.run({"x": x})["y"], _by_the_runtime(model, [x])[0])


def test_a_network_s_gradient_by_its_weights():
    model, x = layers(np.float64), _doubles(2, 3, 8, 8)
    function = lg.from_onnx(model)
    start = {x.name: numpy_helper.to_array(x) for x in model.graph.initializer}
    lg.check_grad(
        lambda x, w, v: np.sum(function(x, filters=w, matrix=v) ** 2),
        x,
        start["filters"],
        start["matrix"],
    )


def test_an_imported_model_can_be_exported(tmp_path):
    function, x = lg.from_onnx(layers()), floats(2, 3, 8, 8)
    function.export(tmp_path / "model", x)
    assert_same(runtime.load(tmp_path / "model")(x), function(x))


def test_accelerators(accelerator):
    model, x = layers(), floats(2, 3, 8, 8)
    assert_same(
        onnx_backend.run_model(model, x, target=accelerator)[0], _by_the_runtime(model, [x])[0]
    )


def test_an_input_that_decides_a_shape():
    prepared = onnx_backend.prepare(
        parsed("(float[12] x, int64[2] s) => (float[?,?] y) { y = Reshape(x, s) }")
    )
    for shape in ((3, 4), (2, -1), (3, 4)):
        assert_same(prepared.run([floats(12), np.array(shape)])[0], floats(12).reshape(shape))


def test_one_node():
    node = onnx.helper.make_node("LeakyRelu", ["x"], ["y"], alpha=0.5)
    assert_same(onnx_backend.run_node(node, [np.float32([-2, 3])])[0], np.float32([-1, 3]))
    assert onnx_backend.supports_device("CPU") and not onnx_backend.supports_device("TPU")


_GAP = "(float[6] x) => (float[?] y) { a = Abs(x) b = Unique(a) y = Sqrt(b) }"


def test_each_route(monkeypatch):
    model, x = parsed(_GAP), np.float32([4, -4, 9, 1, 1, 0])
    expected = np.float32([0, 1, 2, 3])
    assert not onnx_backend.is_compatible(model)
    for refused in (onnx_backend.prepare, lg.from_onnx):
        with pytest.raises(lg.CompileError, match="Unique cannot be compiled"):
            refused(model)
    with pytest.warns(lg.FallbackWarning, match="Unique"), lg.routes() as ran:
        assert_same(onnx_backend.run_model(model, x, fallback=True)[0], expected)
    assert (ran.fallback, ran.generated) == ({"Unique": 1}, {"Abs": 1, "Sqrt": 1})
    with lg.replace_operator("Unique", np.unique):
        assert_same(onnx_backend.run_model(model, x)[0], expected)
    monkeypatch.setenv("LOOPGRAD_DISABLE", "1")
    with pytest.warns(lg.FallbackWarning), lg.routes() as ran:
        assert_same(onnx_backend.run_model(model, x)[0], expected)
    assert not ran.generated


@pytest.mark.parametrize(
    "inputs, problem",
    [
        ([], "'x' is missing"),
        ([np.zeros((1, 3, 8, 8))], r"must be float32\[N, 3, 8, 8\], not float64"),
        ([floats(1, 3, 8)], r"not float32\[1, 3, 8\]"),
        ({"z": 1}, "'z' is unknown"),
        ([floats(1)] * 2, "too many"),
    ],
)
def test_wrong_inputs(inputs, problem):
    with pytest.raises(TypeError, match=problem):
        onnx_backend.run_model(layers(), inputs)


def test_external_data(tmp_path):
    model, x, path = layers(), floats(1, 3, 8, 8), tmp_path / "model.onnx"
    expected = _by_the_runtime(model, [x])[0]
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    assert_same(lg.from_onnx(path)(x), expected)
    (tmp_path / "weights").write_bytes((tmp_path / "weights").read_bytes()[:500])
    with pytest.raises(lg.Error, match="'weights', which cannot be read"):
        lg.from_onnx(path)
    (tmp_path / "weights").unlink()
    with pytest.raises(lg.Error, match="'weights', which is missing"):
        lg.from_onnx(path)


def test_external_data_stays_in_the_folder(tmp_path, monkeypatch):
    (folder := tmp_path / "model").mkdir()
    onnx.save(layers(), folder / "m.onnx", save_as_external_data=True, location="weights")
    (folder / "weights").symlink_to((folder / "weights").rename(tmp_path / "outside"))
    with pytest.raises(lg.Error, match="'weights', which cannot be read"):
        lg.from_onnx(folder / "m.onnx")
    monkeypatch.setattr(onnx, "__version__", "1.20.1")
    with pytest.raises(lg.Error, match=r"needs onnx 1\.24"):
        lg.from_onnx(folder / "m.onnx")
