"""`lg.from_mlir`, against NumPy."""

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import assert_same, normal

V, M = "tensor<?xf64>", "tensor<?x?xf64>"
CONSTANTS = """%c0 = arith.constant 0 : index
%c1 = arith.constant 1 : index
%zero = arith.constant 0.0 : f64"""
TAPE = "!diff.tape<f64>"
PUSH = f"%pushed = diff.push %t, %x : {TAPE}, f64"
READ = "%r = tensor.extract %t[%n] : tensor<2xf64>"


def function(arguments, results, body, others=""):
    """@f, whose body has some constants and ends by defining %r."""
    end = "" if "return" in body else f"return %r : {results}"
    text = f"func.func @f({arguments}) -> ({results}) {{\n{CONSTANTS}\n{body}\n{end}\n}}\n{others}"
    return lg.from_mlir(text, "f")


def generic(maps, iterators):
    """The head of a generic. `maps` has one operand's indices between each pair of semicolons."""
    dimensions = ", ".join("ijk"[: len(iterators)])
    listed = ", ".join(f"affine_map<({dimensions}) -> ({each})>" for each in maps.split(";"))
    kinds = ", ".join({"p": '"parallel"', "r": '"reduction"'}[each] for each in iterators)
    return f"linalg.generic {{indexing_maps = [{listed}], iterator_types = [{kinds}]}}"


def tensor(array):
    element = {"float64": "f64", "float32": "f32", "int32": "i32", "int64": "i64"}[array.dtype.name]
    return f"tensor<{''.join(f'{n}x' for n in array.shape)}{element}>"


def windows(x, shape):
    return np.lib.stride_tricks.sliding_window_view(x, shape)


NAMED = {
    "matmul": ([(3, 4), (4, 5), (3, 5)], "", lambda a, b, c: c + a @ b),
    "batch_matmul": ([(2, 3, 4), (2, 4, 5), (2, 3, 5)], "", lambda a, b, c: c + a @ b),
    "matvec": ([(3, 4), (4,), (3,)], "", lambda a, b, c: c + a @ b),
    "dot": ([(7,), (7,), ()], "", lambda a, b, c: c + a @ b),
    "add": ([(3, 4)] * 3, "", lambda a, b, c: a + b),
    "exp": ([(5,)] * 2, "", lambda a, c: np.exp(a)),
    "copy": ([(5,)] * 2, "", lambda a, c: a),
    "conv_2d": (
        [(6, 7), (2, 3), (5, 5)],
        "",
        lambda a, w, c: c + np.einsum("ijkl,kl->ij", windows(a, (2, 3)), w),
    ),
    "pooling_nwc_max": (
        [(1, 6, 2), (3,), (1, 4, 2)],
        "",
        lambda a, w, c: np.maximum(c, windows(a, (1, 3, 1)).max(axis=(3, 4, 5))),
    ),
    "transpose": (
        [(2, 3, 4), (4, 2, 3)],
        "permutation = [2, 0, 1]",
        lambda a, c: np.moveaxis(a, 2, 0),
    ),
    "broadcast": ([(3,), (3, 4)], "dimensions = [1]", lambda a, c: a[:, None] + 0 * c),
    "reduce { arith.addf }": ([(3, 4), (4,)], "dimensions = [0]", lambda a, c: c + a.sum(0)),
    "map { arith.subf }": ([(3, 4)] * 3, " ", lambda a, b, c: a - b),
}


@pytest.mark.parametrize("name", NAMED)
def test_named_linalg_ops(name):
    shapes, suffix, reference = NAMED[name]
    arrays = [normal(*shape, seed=k) for k, shape in enumerate(shapes)]
    *types, out = map(tensor, arrays)
    ins = ", ".join(f"%x{k}" for k in range(len(types)))
    f = function(
        ", ".join([*(f"%x{k}: {t}" for k, t in enumerate(types)), f"%out: {out}"]),
        out,
        f"%r = linalg.{name} ins({ins} : {', '.join(types)}) outs(%out : {out}) "
        + (suffix or f"-> {out}"),
    )
    before = [each.copy() for each in arrays]
    assert_same(f(*arrays), reference(*arrays))
    assert_same(arrays, before)


def test_a_generic_with_several_results_and_permuted_maps():
    f = function(
        f"%a: {M}, %rows: {V}, %columns: {V}, %t: {M}, %s: f64",
        f"{V}, {V}, {M}",
        f"""%x, %y = {generic("j, i; j; j", "rp")}
              ins(%a : {M}) outs(%rows, %rows : {V}, {V}) {{
            ^bb0(%e: f64, %sum: f64, %most: f64):
              %scaled = arith.mulf %e, %s : f64
              %0 = arith.addf %scaled, %sum : f64
              %1 = arith.maximumf %most, %e : f64
              linalg.yield %0, %1 : f64, f64
            }} -> ({V}, {V})
            %z = {generic("i, j; j; j, i", "pp")} ins(%a, %columns : {M}, {V}) outs(%t : {M}) {{
            ^bb0(%e: f64, %c: f64, %old: f64):
              %i = linalg.index 0 : index
              %n = arith.index_cast %i : index to i64
              %p = arith.sitofp %n : i64 to f64
              %0 = math.fma %e, %c, %old : f64
              %1 = arith.addf %0, %p : f64
              linalg.yield %1 : f64
            }} -> {M}
            return %x, %y, %z : {V}, {V}, {M}""",
    )
    a, rows, columns, t = normal(3, 5), normal(3), normal(5), normal(5, 3)
    expected = rows + 2 * a.sum(1), np.maximum(rows, a.max(1)), (a * columns).T + t + np.arange(3)
    assert_same(f(a, rows, columns, t, 2), expected)
    with pytest.raises(ValueError, match=r"extents differ in 'linalg\.generic'"):
        f(a, rows, normal(6), t, 2)


def test_generics_that_become_loops():
    f = function(
        f"%x: {V}, %m: {M}, %start: tensor<f64>",
        f"tensor<f64>, {M}",
        f"""%horner = {generic("i; ", "r")} ins(%x : {V}) outs(%start : tensor<f64>) {{
            ^bb0(%e: f64, %total: f64):
              %0 = arith.addf %total, %total : f64
              %1 = arith.addf %0, %e : f64
              linalg.yield %1 : f64
            }} -> tensor<f64>
            %diagonal = {generic("i; i, i", "p")} ins(%x : {V}) outs(%m : {M}) {{
            ^bb0(%e: f64, %old: f64):
              %positive = arith.cmpf ogt, %e, %zero : f64
              %0 = scf.if %positive -> f64 {{ scf.yield %e : f64 }} else {{ scf.yield %old : f64 }}
              linalg.yield %0 : f64
            }} -> {M}
            return %horner, %diagonal : tensor<f64>, {M}""",
    )
    x, m = np.array([1.0, -2.0, 3.0]), normal(3, 3)
    assert_same(f(x, m, 1.0), (np.polyval([1, *x], 2), np.where(np.diag(x > 0), np.diag(x), m)))


def test_arithmetic_on_tensors():
    f = function(
        f"%x: {V}, %y: {V}, %flag: i1, %s: tensor<f32>",
        f"{V}, tensor<?xi1>, tensor<?xi32>, tensor<f32>",
        f"""%less = arith.cmpf olt, %x, %y : {V}
            %e = math.exp %x : {V}
            %0 = arith.select %less, %e, %y : tensor<?xi1>, {V}
            %1 = arith.select %flag, %0, %x : {V}
            %2 = arith.fptosi %x : {V} to tensor<?xi32>
            %3 = arith.mulf %s, %s fastmath<fast> : tensor<f32>
            return %1, %less, %2, %3 : {V}, tensor<?xi1>, tensor<?xi32>, tensor<f32>""",
    )
    x, y, s = 3 * normal(9), normal(9, seed=1), np.float32(1.5)
    rest = x < y, x.astype(np.int32), s * s
    assert_same(f(x, y, True, s), (np.where(x < y, np.exp(x), y), *rest))
    assert_same(f(x, y, False, np.array(s)), (x, *rest))
    for size in (3, 1):
        with pytest.raises(ValueError, match="shapes"):
            f(x, y[:size], True, s)
    with pytest.raises(OverflowError, match="NaN"):
        f(np.where(x < y, np.nan, x), y, True, s)


def test_constants_and_small_tensors():
    f = function(
        "%s: f64, %n: index",
        f"tensor<2x2xf64>, {V}, tensor<3xi1>, tensor<2xindex>, tensor<f64>",
        f"""%k = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf64>
            %half = arith.constant dense<0.5> : tensor<2x2xf64>
            %e = tensor.from_elements %s, %zero, %zero, %s : tensor<2x2xf64>
            %0 = math.fma %k, %e, %half : tensor<2x2xf64>
            %1 = tensor.splat %s[%n] : {V}
            %2 = arith.constant dense<[true, false, true]> : tensor<3xi1>
            %3 = arith.constant dense<[4, -5]> : tensor<2xindex>
            %4 = tensor.from_elements %s : tensor<f64>
            return %0, %1, %2, %3, %4
              : tensor<2x2xf64>, {V}, tensor<3xi1>, tensor<2xindex>, tensor<f64>""",
    )
    flags, numbers = np.array([True, False, True]), np.array([4, -5])
    expected = np.diag([3.0, 12.0]) + 0.5, np.full(4, 3.0), flags, numbers, np.float64(3)
    assert_same(f(3.0, 4), expected)
    with pytest.raises(ValueError, match="negative"):
        f(3.0, -1)
    with pytest.raises(MemoryError):
        f(3.0, 2**61)


def test_pad_concat_and_generate():
    f = function(
        f"%x: {V}, %n: index",
        f"{V}, tensor<9xf64>, {M}",
        f"""%p = tensor.pad %x low[%n] high[1] {{
            ^bb0(%i: index): tensor.yield %zero : f64
            }} : {V} to {V}
            %c = tensor.concat dim(0) %p, %x : ({V}, {V}) -> tensor<9xf64>
            %g = tensor.generate %n, %n {{
            ^bb0(%i: index, %j: index):
              %k = affine.apply affine_map<(i, j) -> ((i + j) mod 3)>(%i, %j)
              %e = tensor.extract %x[%k] : {V}
              tensor.yield %e : f64
            }} : {M}
            return %p, %c, %g : {V}, tensor<9xf64>, {M}""",
    )
    x = normal(3)
    padded = np.pad(x, (2, 1))
    assert_same(f(x, 2), (padded, np.concatenate([padded, x]), windows(x, 2).copy()))
    with pytest.raises(ValueError, match=r"extents differ in 'tensor\.concat'"):
        f(x, 3)
    with pytest.raises(ValueError, match="padding is negative"):
        f(normal(5), -2)
    with pytest.raises(IndexError):
        f(normal(1), 6)


def test_reshapes_and_casts():
    f = function(
        f"%x: {M}, %n: index",
        "tensor<3x2xf64>",
        f"""%flat = tensor.collapse_shape %x [[0, 1]] : {M} into {V}
            %0 = tensor.expand_shape %flat [[0, 1]] output_shape [%n, 2] : {V} into tensor<?x2xf64>
            %r = tensor.cast %0 : tensor<?x2xf64> to tensor<3x2xf64>""",
    )
    assert_same(f(normal(3, 2).T, 3), normal(3, 2).T.reshape(3, 2))
    with pytest.raises(ValueError, match=r"tensor\.expand_shape"):
        f(normal(2, 2), 3)
    with pytest.raises(ValueError, match=r"tensor\.cast"):
        f(normal(2, 2), 2)


def test_unit_axes_of_reshapes():
    f = function(
        "%x: tensor<1x1xf64>",
        "tensor<1xf64>",
        """%0 = tensor.collapse_shape %x [] : tensor<1x1xf64> into tensor<f64>
           %r = tensor.expand_shape %0 [] output_shape [1] : tensor<f64> into tensor<1xf64>""",
    )
    assert_same(f(np.array([[2.0]])), np.array([2.0]))
    assert_same(lg.grad(lambda x: f(x)[0] ** 2)(np.array([[2.0]])), np.array([[4.0]]))


POWER = """func.func private @times(%a: f64, %b: f64) -> f64 {
  %0 = arith.mulf %a, %b : f64
  return %0 : f64
}
func.func @power(%x: f64, %n: i32, %step: i32) -> f64 {
  %c0 = arith.constant 0 : i32
  %one = arith.constant 1.0 : f64
  %r = scf.for %i = %c0 to %n step %step iter_args(%p = %one) -> f64 : i32 {
    %0 = func.call @times(%p, %x) : (f64, f64) -> f64
    scf.yield %0 : f64
  }
  return %r : f64
}
func.func @slope(%x: f64, %n: i32, %step: i32) -> f64 {
  %y, %dx = diff.grad @power(%x, %n, %step) wrt [0] : (f64, i32, i32) -> (f64, f64)
  return %dx : f64
}
func.func @curvature(%x: f64, %n: i32, %step: i32) -> f64 {
  %y, %dx = diff.grad @slope(%x, %n, %step) wrt [0] : (f64, i32, i32) -> (f64, f64)
  return %dx : f64
}"""


def test_calls_in_a_loop_over_i32():
    power = lg.from_mlir(POWER, "@power")
    assert [power(2.0, n, 2) for n in (-3, 0, 5)] == [1, 1, 8]
    assert power(2.0, 2**31 - 1, 2**30) == 4
    assert lg.grad(power)(2.0, 4, 1) == 32
    assert lg.grad(lg.grad(power))(2.0, 4, 1) == 48
    with pytest.raises(ValueError, match="step must be positive"):
        power(2.0, 4, 0)
    with pytest.raises(OverflowError):
        power(2.0, 2**31, 1)


def test_derivative_requests_stay_requests_and_nest():
    slope, curvature = lg.from_mlir(POWER, "slope"), lg.from_mlir(POWER, "curvature")
    assert "diff.grad" in slope.lower(2.0, 4, 1).text("input")
    assert lg.jit(lambda x: (slope(x, 4, 1), curvature(x, 4, 1), slope(x, 2, 1)))(2.0) == (
        32,
        48,
        4,
    )
    assert lg.grad(curvature)(2.0, 4, 1) == 48


def test_use_inside_compiled_code():
    cube = function(f"%x: {V}", V, f"%s = arith.mulf %x, %x : {V}\n%r = arith.mulf %s, %x : {V}")

    def total(x, cube):
        found = 0.0
        for n in range(len(x) + 1):
            if n != 2:
                found += np.sum(cube(x[:n]))
        return found

    x = normal(4)
    assert_same(lg.jit(total)(x, cube), total(x, lambda v: v**3))
    assert_same(lg.grad(total)(x, cube), 3 * x**2 * [3, 2, 2, 1])


def test_a_result_does_not_alias_an_argument():
    same = function(f"%r: {V}", V, "")

    def change(x):
        y = same(x)
        y[0] = 7.0
        return y

    x = np.zeros(2)
    assert_same(lg.jit(change)(x), np.array([7.0, 0.0]))
    assert not x.any()
    assert not np.shares_memory(same(x), x)


def test_a_carried_tensor_that_grows():
    f = function(
        f"%x: {V}, %n: index",
        V,
        f"""%r = scf.for %i = %c0 to %n step %c1 iter_args(%y = %x) -> {V} {{
              %s = math.sin %y : {V}
              %0 = tensor.concat dim(0) %s, %x : ({V}, {V}) -> {V}
              scf.yield %0 : {V}
            }}""",
    )
    x = normal(2)
    assert_same(f(x, 2), np.concatenate([np.sin(np.sin(x)), np.sin(x), x]))
    expected = np.cos(np.sin(x)) * np.cos(x) + np.cos(x) + 1
    assert_same(lg.grad(lambda x: np.sum(f(x, 2)))(x), expected)


def test_the_gradient_of_a_gather():
    f = function(
        f"%x: {V}, %at: tensor<3xi64>",
        "tensor<3xf64>",
        f"""%e = tensor.empty() : tensor<3xf64>
            %r = {generic("i; i", "p")} ins(%at : tensor<3xi64>) outs(%e : tensor<3xf64>) {{
            ^bb0(%k: i64, %old: f64):
              %i = arith.index_cast %k : i64 to index
              %0 = tensor.extract %x[%i] : {V}
              linalg.yield %0 : f64
            }} -> tensor<3xf64>""",
    )
    x, at = normal(4), np.array([3, 0, 3])
    assert_same(f(x, at), x[at])
    assert_same(lg.grad(lambda x: f(x, at).sum())(x), np.array([1.0, 0, 0, 2]))
    with pytest.raises(IndexError, match="out of bounds"):
        f(x, at + 1)


def test_slices_are_checked_exactly():
    f = function(
        f"%x: {V}, %start: index, %size: index, %step: index",
        V,
        f"""%0 = tensor.extract_slice %x[%start] [%size] [%step] : {V} to {V}
            %1 = arith.negf %0 : {V}
            %r = tensor.insert_slice %1 into %x[%start] [%size] [%step] : {V} into {V}""",
    )
    x, extremes = np.arange(1.0, 6.0), [-(2**63), -(2**62), 2**62, 2**63 - 1]
    for start in (*range(-1, 7), *extremes):
        for step in (-3, -1, 1, 2, 5, *extremes[1:]):
            for size in range(7):
                places = [start + k * step for k in range(size)]
                if all(0 <= place < len(x) for place in places):
                    assert_same(f(x, start, size, step), np.where(np.isin(x - 1, places), -x, x))
                else:
                    with pytest.raises(IndexError):
                        f(x, start, size, step)
    for size, step in ((-1, 1), (2, 0), (2, -(2**63))):
        with pytest.raises(ValueError, match="slice"):
            f(x, 0, size, step)


def test_an_inserted_slice_must_have_the_window_s_size():
    f = function(
        f"%x: {V}, %part: {V}, %n: index",
        V,
        f"%r = tensor.insert_slice %part into %x[0] [%n] [1] : {V} into {V}",
    )
    assert_same(f(np.zeros(3), np.ones(2), 2), np.array([1.0, 1.0, 0.0]))
    with pytest.raises(ValueError, match="extents differ"):
        f(np.zeros(3), np.ones(9), 2)


def test_a_dynamic_convolution_is_checked():
    f = function(
        f"%x: {V}, %w: {V}, %y: {V}",
        V,
        f"%r = linalg.conv_1d ins(%x, %w : {V}, {V}) outs(%y : {V}) -> {V}",
    )
    assert_same(f(normal(9), normal(3), np.zeros(7)), np.correlate(normal(9), normal(3)))
    assert_same(f(normal(2), normal(3), np.zeros(0)), np.zeros(0))
    with pytest.raises(IndexError, match="leaves its operand"):
        f(normal(9), normal(3), np.zeros(8))


@pytest.mark.parametrize(
    ("name", "expected"),
    [("divsi", -3), ("remsi", -1), ("floordivsi", -4), ("ceildivsi", -3), ("remui", 1)],
)
def test_integer_division(name, expected):
    f = function(
        "%x: i32, %y: i32, %xs: tensor<9xi32>, %ys: tensor<9xi32>",
        "i32, tensor<9xi32>",
        f"""%0 = arith.{name} %x, %y : i32
            %1 = arith.{name} %xs, %ys : tensor<9xi32>
            return %0, %1 : i32, tensor<9xi32>""",
    )
    xs, ys = np.full(9, -7, np.int32), np.full(9, 2, np.int32)
    assert_same(f(-7, 2, xs, ys), (np.int32(expected), np.full(9, expected, np.int32)))
    for arguments in ((1, 0, xs, ys), (1, 1, xs, np.arange(-8, 1, dtype=np.int32))):
        with pytest.raises(ZeroDivisionError):
            f(*arguments)
    if name.endswith("si"):
        with pytest.raises(OverflowError):
            f(-(2**31), -1, xs, ys)


def test_math_that_is_expanded():
    flags = "tensor<?xi1>"
    f = function(
        f"%x: {V}, %s: f64, %n: i32",
        f"{flags}, {flags}, {flags}, f64, f64",
        f"""%0 = math.isnan %x : {V}
            %1 = math.isinf %x : {V}
            %2 = math.isfinite %x : {V}
            %3 = math.fpowi %s, %n : f64, i32
            %4 = math.clampf %3 to [%s, %zero] : f64
            return %0, %1, %2, %3, %4 : {flags}, {flags}, {flags}, f64, f64""",
    )
    x = np.array([0, np.nan, np.inf, -np.inf])
    assert_same(f(x, -2, 3), (np.isnan(x), np.isinf(x), np.isfinite(x), *np.array([-8.0, -2.0])))


def test_a_signed_reduction_of_flags():
    f = function(
        "%x: tensor<?xi1>, %start: tensor<i1>",
        "tensor<i1>",
        "%r = linalg.reduce { arith.maxsi } ins(%x : tensor<?xi1>) outs(%start : tensor<i1>) "
        "dimensions = [0]",
    )
    # As a signed number, true is -1.
    assert [f(np.arange(20) != k, True) for k in (7, -1)] == [False, True]


def test_an_access_that_could_be_folded_is_still_checked():
    f = function("%n: index", "f64", "%t = arith.constant dense<1.0> : tensor<2xf64> " + READ)
    assert f(1) == 1
    with pytest.raises(IndexError):
        f(2)


def test_our_own_gradients_can_be_imported():
    def settle(x):
        for k in range(3):
            while x < 10.0 * k:
                x = x * x if x < 3 else x + np.sqrt(x)
        return x

    second = lg.grad(lg.grad(settle))
    text = second.lower(1.5).text("differentiated")
    assert "diff.push" in text
    assert lg.from_mlir(text, "entry")(1.5) == pytest.approx(second(1.5))


def test_a_shift_is_checked():
    f = function("%x: i64, %n: i64", "i64", "%r = arith.shli %x, %n overflow<nsw> : i64")
    assert f(3, 63) == -(2**63)
    for amount in (64, -1):
        with pytest.raises(ValueError, match="shift"):
            f(1, amount)


def test_a_run_time_error_shows_its_own_line():
    read = function(f"%x: {V}, %i: index", "f64", f"%r = tensor.extract %x[%i] : {V}")
    write = function(f"%x: {V}, %i: index", V, f"%r = tensor.insert %zero into %x[%i] : {V}")
    assert read(np.arange(3.0), 2) == 2
    for f, source in ((read, "tensor.extract"), (write, "tensor.insert")):
        for index in (3, -1):
            with pytest.raises(IndexError, match=rf'File "<mlir \w+>", line 5\n +%r = {source}'):
                f(np.zeros(3), index)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%r = arith.addf %x : f64", "expected ','"),
        ("%r = nonsense.op %x : f64", "nonsense"),
        ("%r = arith.addi %x, %x : f64", "must be signless-integer-like"),
        ("%r = llvm.fneg %x : f64", "'llvm.fneg' is not supported"),
        ("%h = arith.extf %x : f64 to f80", "the type f80 is not supported"),
        ("%m = memref.alloc() : memref<2xf64>", "the type memref<2xf64> is not supported"),
        ("%t = tensor.empty() : tensor<4294967296x4294967296xf64>", "elements"),
        ("%t = arith.constant sparse<[[0]], [1.0]> : tensor<2xf64> " + READ, "dense"),
        ('%r = arith.negf %x : f64 loc("\\FF":1:1)', "not valid UTF-8"),
        ("%s = arith.truncf %x upward : f64 to f32 %r = arith.extf %s : f32 to f64", "rounding"),
        (
            "%r = scf.for %i = %c0 to %n step %c0 iter_args(%p = %x) -> f64 { scf.yield %p : f64 }",
            "step must be positive",
        ),
        (f"%t = diff.tape : {TAPE} scf.for %i = %c0 to %n step %c1 {{ {PUSH} }}", "only once"),
        (f"%t = diff.tape : {TAPE} {PUSH} %u, %r = diff.pop %t : {TAPE}", "only once"),
        (
            "%b = diff.budget {memory = 8, shares = 1, segment = 8, parents = array<i64: -1>}",
            "replay cannot be checked",
        ),
        ("%t = arith.constant " + "[" * 100_000, "nest more than"),
        ("%i = affine.apply affine_map<(i) -> (" + "-" * 100_000 + "i)>(%c0)", "nest more than"),
    ],
    ids=lambda text: text[:30],
)
def test_a_refused_module_shows_the_line(body, message):
    with pytest.raises(lg.CompileError, match=message) as raised:
        function(
            "%x: f64, %n: index", "f64", f"{body}\nreturn {'%r' if '%r' in body else '%x'} : f64"
        )
    assert raised.value.lineno == 5
    assert body[:20] in str(raised.value)


def test_unstructured_control_flow_is_refused():
    with pytest.raises(lg.CompileError, match="structured control flow"):
        function("%r: f64", "f64", "cf.br ^next\n^next:")


def test_a_missing_function_lists_the_others():
    with pytest.raises(lg.CompileError, match=r"(?s)no function @pow\b.*@power, @slope"):
        lg.from_mlir(POWER, "pow")


@pytest.mark.parametrize(
    "arguments",
    [
        (),
        (np.zeros(3, np.float32), 1),
        (np.zeros(4), 1),
        (np.zeros((3, 1)), 1),
        (np.zeros(3), 1.5),
        (1.0, 1),
    ],
)
def test_arguments_must_match(arguments):
    f = function("%r: tensor<3xf64>, %n: index", "tensor<3xf64>", "")
    with pytest.raises(lg.CompileError, match="argument") as raised:
        f(*arguments)
    assert "func.func @f" in str(raised.value)


def test_windows_text():
    text = "\ufeff// é\n" + POWER
    assert lg.from_mlir(text.replace("\n", "\r\n"), "times")(2, 3.5) == 7
