"""Long lists of like items are looped over, with the results of unrolled code."""

import copy
import logging
from typing import NamedTuple

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import assert_same, check, check_gradient, normal


class Reading(NamedTuple):
    times: np.ndarray
    values: np.ndarray
    weight: float


def series(count=40, first=2):
    return [normal(first + (7 * k) % 23, seed=k) for k in range(count)]


def readings(count=12):
    return [Reading(x, np.sin(x), 1.0 + k) for k, x in enumerate(series(count))]


def is_looped(compiled, *args):
    """Whether the function takes only a few arrays."""
    header = next(x for x in compiled.lower(*args).text().splitlines() if "@entry" in x)
    return header.count("%arg") <= 8


def squares(numbers):
    total = 0.0
    for k, x in enumerate(numbers):
        total += k * x * x
    return total


def smoothed(rate, every):
    total = 0.0
    for y in every:
        level = y[0]
        for t in range(1, len(y)):
            total += (y[t] - level) ** 2 / len(y)
            level += rate * (y[t] - level)
    return total


def weighted(every):
    return sum(x.weight * np.mean((np.cos(x.times) - x.values) ** 2) for x in every)


def test_numbers_keep_their_types():
    def summary(floats, ints, flags, narrow):
        return squares(floats), max(ints) // 2, sum(flags), np.array(narrow), ints[::20], floats

    floats = normal(50).tolist()
    args = floats, list(range(60)), [x > 0 for x in floats], list(normal(40, dtype=np.float32))
    assert check(summary, *args)[-1] == floats
    assert lg.jit(summary)(*args)[-1] is floats
    assert is_looped(lg.jit(summary), *args)


def test_floats_among_integers():
    numbers = [2**60 + 1, 2.5, -3] * 20
    check(lambda items: (items[0], items[1], max(items), items[30:]), numbers)
    assert is_looped(lg.jit(squares), numbers)


def test_more_numbers_than_could_be_separate_values():
    numbers = normal(60_000).tolist()
    np.testing.assert_allclose(lg.grad(squares)(numbers), 2 * np.arange(60_000) * numbers)


@pytest.mark.parametrize(
    "function, args",
    [
        (squares, (normal(40).tolist(),)),
        (lambda every: smoothed(0.3, every), (series(),)),
        (lambda every: smoothed(0.3, every), ([normal(5, seed=k) for k in range(20)],)),
        (weighted, (readings(20),)),
        (lambda every: np.std(np.concatenate(every)), (series(),)),
    ],
)
def test_a_derivative_by_the_list(function, args):
    gradient = lg.grad(function)(*args)
    assert is_looped(lg.grad(function), *args)
    assert type(gradient[3]) is type(args[0][3])
    check_gradient(function, *args)


def test_other_lengths_need_no_more_compiles(caplog, request):
    if request.config.getoption("--target"):
        pytest.skip("an accelerator has symbolic extents only if they are declared")
    gradient = lg.value_and_grad(smoothed, (0, 1))
    gradient(0.3, series(30)), gradient(0.3, series(40))
    caplog.set_level(logging.INFO, "loopgrad")
    every = series(50, first=1)
    value, (_, slopes) = gradient(0.3, every)
    assert not caplog.messages
    assert_same(value, smoothed(0.3, every), strict=False)
    assert [*map(len, slopes)] == [*map(len, every)]


@pytest.mark.slow
def test_higher_orders_maps_and_budgets():
    every, rates = series(), np.array([0.2, 0.4])
    slope = lg.grad(smoothed)
    expected = (slope(0.3 + 1e-6, every) - slope(0.3 - 1e-6, every)) / 2e-6
    assert_same(lg.grad(slope)(0.3, every), expected, rtol=1e-6, strict=False)
    assert_same(lg.grad(smoothed, memory="4KiB")(0.3, every), slope(0.3, every))
    assert_same(lg.vmap(slope, (0, None))(rates, every), np.array([slope(x, every) for x in rates]))
    assert_same(lg.vjp(smoothed, 0.3, every)[1](1.0)[1], lg.grad(smoothed, 1)(0.3, every))


def test_a_global_list_is_read_at_each_call():
    every = series()
    compiled = lg.jit(lambda rate: smoothed(rate, every))
    for change in (lambda: None, lambda: every[3].fill(2.0), lambda: every.append(np.ones(2, int))):
        change()
        assert_same(compiled(0.3), smoothed(0.3, every), strict=False)
        del every[9:]


def _appends(items):
    items.append(items[0] + 1)


def _centres(items):
    for each in items:
        each -= each.mean()


@pytest.mark.parametrize(
    "function, items",
    [
        (_appends, [1.0] * 33),
        (_centres, series(9)),
        (lambda items: [2 * x for x in items], series(17)),
        (lambda items: sorted(items)[0], [True] * 33),
        (lambda items: np.zeros(items[1:3]), list(range(33))),
        (squares, [True, 2.5] * 17),
    ],
)
def test_other_uses_take_the_items_one_by_one(function, items):
    check(function, items)


def test_an_item_keeps_its_identity():
    every = series(9)
    assert lg.jit(lambda items: items[2])(every) is every[2]


def test_a_write_to_an_item_through_another_argument():
    def totals(out, items):
        for x in items:
            out[0] += x[0]

    compiled, every = lg.jit(totals), series(9)
    compiled(np.zeros_like(every[4]), every)
    expected = copy.deepcopy(every)
    compiled(every[4], every), totals(expected[4], expected)
    assert_same(every, expected)


def test_an_index_error_in_a_short_item():
    with pytest.raises(IndexError, match="line"):
        lg.jit(smoothed)(0.3, series(first=0))


def test_a_declaration_covers_the_length_and_the_items():
    compiled = lg.jit(lambda items: sum(np.sum(x.T @ x) for x in items), dynamic=True)
    assert is_looped(compiled, [normal(5, 6, seed=k) for k in range(20)])


def test_an_item_of_length_1_can_be_squeezed():
    check(lambda items: sum(np.sum(np.squeeze(x)) for x in items), series(17, first=1))


def test_an_accelerator(accelerator):
    every = [x.astype(np.float32) for x in series(20)]
    check(lambda items: sum(np.sum(x * x) for x in items), every, target=accelerator)


def test_an_artifact(tmp_path):
    lg.jit(weighted, dynamic=True).export(tmp_path / "a", readings(20))
    loaded = lg.runtime.load(tmp_path / "a")
    assert_same(loaded(readings(3)), weighted(readings(3)), strict=False)
    with pytest.raises(TypeError, match="only values of type float"):
        loaded([x._replace(weight=1) for x in readings()])
