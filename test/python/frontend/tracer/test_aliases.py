"""In-place writes mean what they mean in NumPy, or the program is refused."""

import numpy as np
import pytest

import loopgrad as lg
from helpers.frontend_checks import agrees, collector, refused
from helpers.oracle import assert_same, check, check_gradient, normal

HONOURED, REFUSED = [], []
honoured, refusal = collector(HONOURED), collector(REFUSED)


def pick(one, other, first):
    if first:
        return one
    return other


def bump(one, other):
    one[0] += 1.0
    other[1] = one[0] * other[0]


@honoured
def overlapping_slices(x, y, n):
    for _ in range(n):
        x[1:] = x[:-1]
        x[:-1] += x[1:]
        y[:] = y[::-1]


@honoured
def views_see_writes(x, y, n):
    head, turned = x[:2], x[::-1]
    for i in range(n):
        head *= y[i]
        turned[i] += head[0]
    return head, turned


@honoured
def rotated_buffers(x, y, n):
    a, b, c = x, y, np.zeros(4)
    for _ in range(n):
        c[1:] = a[1:] * b[:-1]
        a, b, c = b, c, a
    a[0] = 7.0
    return a, b, c


@honoured
def helper_writes_to_its_arguments(x, y, n):
    for i in range(n):
        bump(x, y if i % 2 else x)


@honoured
def alias_in_one_arm_and_write_in_the_other(x, y, n):
    a = x * 2
    if n > 1:
        a = pick(x, y, n > 2)
    else:
        x[1:] = y[:-1]
    a[0] = 5.0
    return a


@honoured
def alias_reaches_a_name_after_two_iterations(x, y, n):
    a, b = x * 1, x * 2
    for i in range(n):
        a = b
        b = pick(y, a, i == 0)
    bump(a, b)
    return a, b


@honoured
def alias_made_in_a_later_iteration(x, y, n):
    a = x * 2
    for i in range(n):
        if i % 2:
            a = y
    a[0] = 9.0


@honoured
def rebound_in_an_inner_loop_that_may_be_empty(x, y, n):
    for i in range(n, -1, -1):
        for _ in range(i):
            y = x * i
    return y


@honoured
def view_enters_a_loop_that_writes_its_base(x, y, n):
    table = np.zeros((5, 4))
    table[0] = x
    row = table[0]
    for t in range(1, n + 1):
        row = row * y
        table[t] = row
    return table, row


@honoured
def view_of_the_row_just_written(x, y, n):
    table = np.zeros((5, 4))
    table[0] = x
    previous = table[0]
    for t in range(1, n + 1):
        table[t] = previous * y
        previous = table[t]
    return table


@honoured
def rows_are_views(x, y, n):
    table = np.outer(x, y)
    for k, row in enumerate(table):
        row[k] = n
    return table


@honoured
def copies_appended(x, y, n):
    history = [x.copy()]
    for _ in range(n):
        x += y
        history.append(x.copy())
    return np.sum(np.stack(history), axis=0)


@honoured
def same_array_twice_in_a_list(x, y, n):
    pair = [x, x]
    for i in range(n):
        pair[0][i] = pair[1][i - 1] + 1


@honoured
def arrays_in_a_dict(x, y, n):
    state = {"old": x, "new": y}
    for _ in range(n):
        state["new"][:] = state["old"] * 2 + 1
        state["old"], state["new"] = state["new"], state["old"]


@honoured
def empty_slice_of_a_reversed_view(x, y, n):
    y[:0] = x[::-1][2:2]


@pytest.mark.parametrize("program", HONOURED)
def test_honoured(program):
    agrees(program, *((normal(4), normal(4, seed=1), n) for n in range(5)))


@refusal
def appended_then_written(x, y, n):
    history = []
    for _ in range(n):
        x += y
        history.append(x)
    return np.stack(history)  # here


@refusal
def item_of_a_grown_list_written(x, y, n):
    history = [x * 1]
    for _ in range(n):
        history.append(history[-1] * 2)
    history[0][0] = 1.0
    return np.stack(history)  # here


@refusal
def one_of_two_views_written(x, y, n):
    base = x * 1
    part = base[:2] if n > 1 else base[2:]
    part[0] = 1.0
    return base.sum()  # here


@refusal
def argument_written_through_one_of_two_views(x, y, n):
    part = x[:2] if n > 1 else y[2:]
    part[0] = 1.0  # here


@pytest.mark.parametrize("program", REFUSED)
def test_refused(program):
    refused(program, normal(4), normal(4, seed=1), 2, match="share memory")


def write_and_read(a, b):
    a[0] = 10.0  # here
    return b[0] * a[1]


def test_same_array_passed_twice():
    compiled, x = lg.jit(write_and_read), np.ones(3)
    assert compiled(np.ones(3), np.ones(3)) == 1
    assert compiled(x, x) == 10
    assert compiled(np.ones(3), np.ones(3)) == 1


def test_overlapping_arguments():
    x = np.arange(6.0)
    assert lg.jit(write_and_read)(x[::2], x[1::2]) == 2
    refused(write_and_read, x[:3], x[2::-1], match="shares memory")


def test_write_that_is_undone_still_needs_separate_arguments():
    def undone(a, b):
        saved = a.copy()
        a[:] = 0.0
        seen = b[0]
        a[:] = saved
        return seen

    compiled, x = lg.jit(undone), np.ones(3)
    assert compiled(np.ones(3), np.ones(3)) == 1
    assert compiled(x, x) == 0


def test_grad_leaves_its_arguments_alone():
    x, y = normal(3), normal(3, seed=1)
    check_gradient(write_and_read, x, y)
    check_gradient(write_and_read, x, y, argnums=1)


def test_grad_refuses_a_write_that_another_argument_would_see():
    x = np.ones(3)
    lg.grad(write_and_read)(x, x.copy())
    refused(write_and_read, x, x, transform=lg.grad, match="shares memory")


def test_written_argument_is_returned_as_itself():
    def scaled(a):
        a *= 2
        return a

    x = np.ones(3)
    assert lg.jit(scaled)(x) is x
    assert_same(x, np.full(3, 2.0))


def smooth(a):
    for i in range(1, a.shape[0]):
        a[i] += a[i - 1] * 0.5
    return a.sum()


LAYOUTS = {
    "strided": lambda: normal(8, 6)[::2, ::-2],
    "fortran": lambda: np.asfortranarray(normal(4, 3)),
    "byte-swapped": lambda: normal(4, 3).astype(">f8"),
    "unaligned": lambda: np.frombuffer(bytearray(97), offset=1).reshape(4, 3),
    "no rows": lambda: np.zeros((0, 3)),
    "no columns": lambda: np.zeros((4, 0)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout):
    ours, theirs = LAYOUTS[layout](), LAYOUTS[layout]()
    gradient = lg.grad(smooth)(ours)
    assert_same(gradient, lg.grad(smooth)(np.array(theirs, float, order="C")))
    assert_same(lg.jit(smooth)(ours), smooth(theirs))
    np.testing.assert_allclose(ours, theirs)


def test_zero_dimensional():
    def doubled(a):
        a *= 2
        a[()] += 1
        return a, a + 1, float(a)

    check(doubled, np.array(1.5))
    assert_same(lg.grad(lambda a: a * a)(np.array(3.0)), np.array(6.0))


def test_read_only():
    x = normal(4, 3)
    x.flags.writeable = False
    assert_same(lg.jit(lambda a: a * 2)(x), x * 2)
    assert lg.grad(smooth)(x).shape == x.shape
    with pytest.raises(ValueError, match=r"(?s)read-only.*a\[i\] \+="):
        lg.jit(smooth)(x)


def test_write_through_a_reshape_needs_c_order():
    def flattened(a):
        b = a * 2
        b.reshape(-1)[0] = 1.0  # here
        return b

    check(flattened, normal(2, 3))
    refused(flattened, np.asfortranarray(normal(2, 3)), match="C order")


def test_a_view_that_arrives_in_a_later_iteration_keeps_its_restrictions():
    def read_only(x):
        v = x.copy()
        for _ in range(3):
            v[0] += 1.0
            v = np.broadcast_to(v[1] * 2, v.shape)
        return v

    def gapped(x):
        v = x[:, :2].copy()
        for _ in range(3):  # here
            v.ravel()[0] = 1.0
            v = (np.hstack([v, v]) * 2)[:, :2]
        return v

    refused(gapped, normal(3, 4), match="gaps")
    with pytest.raises(lg.CompileError, match="read-only"):
        lg.jit(read_only)(normal(3))
