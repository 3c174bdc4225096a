"""Logging, warnings, progress bars, and the values in error messages."""

import io
import logging
import re
import time
import warnings

import numpy as np
import pytest
from tqdm import tqdm, trange

import loopgrad as lg
from helpers.frontend_checks import marked_line, refused
from helpers.output import printed

log = logging.getLogger("simulation")
adapter = logging.LoggerAdapter(log, {"run": 7})


def logged(x, n):
    for i in range(n):
        x = np.sin(x)
        log.debug("step %d: %s", i, x)  # here
    log.warning(f"ended at {x[0]:.3f}", extra={"run": n})
    if log.isEnabledFor(logging.INFO):
        logging.getLogger("simulation.part").log(logging.INFO, "%(n)d", {"n": n})
    try:
        assert n < 0, f"n is {n}"
    except AssertionError as error:
        adapter.error("%.6s", error, exc_info=error)
    logging.critical("root")
    return x.sum()


def records(caplog, function, *args):
    caplog.clear()
    function(*args)
    names = "name levelno pathname lineno funcName run".split()
    return [(x.getMessage(), *(getattr(x, name, None) for name in names)) for x in caplog.records]


def test_records_follow_the_level_at_each_call(caplog):
    gradient, x = lg.grad(logged), np.zeros(2)
    for level, count in ((logging.WARNING, 3), (logging.DEBUG, 6), (logging.ERROR, 2)):
        log.setLevel(level)
        try:
            found = records(caplog, gradient, x, 2)
            assert found == records(caplog, logged, x, 2)
        finally:
            log.setLevel(logging.NOTSET)
        assert len(found) == count


def test_a_disabled_record_leaves_no_code():
    def run(x):
        log.debug("the mean is %g", x.mean())
        return x * 2

    x = np.ones(3)
    assert lg.jit(run).lower(x).text() == lg.jit(lambda x: x * 2).lower(x).text()


def test_logging_refuses_what_it_cannot_record():
    def run(x):
        log.exception("failed")  # here

    refused(run, 1.0, match="exc_info")


def warns(x):
    for value in x:
        if value < 0:
            warnings.warn(f"{value} is negative", RuntimeWarning)  # noqa: B028  # here
    warnings.warn(DeprecationWarning(f"use {x[0]}"), stacklevel=2)
    return x.sum()


def test_warnings_obey_the_filters():
    def caught(function, action):
        with warnings.catch_warnings(record=True, action=action) as found:
            function(np.array([1.0, -2, -2]))
        return [(str(x.message), x.category, x.filename, x.lineno) for x in found]

    compiled = lg.grad(warns)
    for action, count in (("always", 3), ("default", 2), ("ignore", 0)):
        assert caught(compiled, action) == caught(warns, action)
        assert len(caught(compiled, action)) == count
    with pytest.raises(RuntimeWarning, match=f"line {marked_line(warns)}"):
        caught(compiled, "error")


SHOWN = {"bar_format": "{desc}{n}/{total}{postfix}", "mininterval": 0, "miniters": 1}


def bars(x, n, file):
    for _ in tqdm(range(n), "outer", file=file, **SHOWN):
        for k, value in enumerate(tqdm(x, leave=False, file=file, **SHOWN)):
            x = np.sin(x) + k * 0 * value
    with tqdm(total=2 * n, file=file, **SHOWN) as bar:
        for i in range(n):
            bar.update(2)
            bar.set_description(f"step {i}")
            bar.set_postfix(loss=x[0], i=i)
    steps = trange(100, file=file, **SHOWN)
    for i in steps:
        if i == n:
            tqdm.write(f"left at {i}", file=file)
            break
    steps.close()
    for _ in trange(n, disable=True):
        x = x + 1
    return x.sum() + sum([v for v in tqdm([1, 2], file=file, **SHOWN)])


def test_progress_bars_show_what_tqdm_shows():
    x, ours, theirs = np.array([0.5, 0.25]), io.StringIO(), io.StringIO()
    assert lg.value_and_grad(bars)(x, 3, ours)[0] == pytest.approx(bars(x, 3, theirs))
    shown = [[x for x in each.getvalue().split("\r") if x.strip()] for each in (ours, theirs)]
    assert shown[0] == shown[1]


def test_a_bar_can_come_from_outside():
    def run(x, steps, manual):
        for i in steps:
            x = x * 2
            manual.update(i)
        return x

    steps, manual = tqdm(range(4), file=io.StringIO()), tqdm(total=9, file=io.StringIO())
    assert lg.grad(run)(1.0, steps, manual) == 16
    assert (steps.n, manual.n) == (4, 6)


def test_a_fast_loop_moves_its_bar_rarely_and_an_error_closes_it():
    def run(x, n, file):
        for i in trange(n, file=file, **SHOWN):
            x = x * 0.5 + 1 / (200_000 - i)
        return x

    compiled, file = lg.jit(run), io.StringIO()
    compiled(1.0, 100_000, file)
    assert file.getvalue().endswith("\r100000/100000\n")
    assert file.getvalue().count("\r") < 6000
    with pytest.raises(ZeroDivisionError):
        compiled(1.0, 300_000, file)
    assert file.getvalue().endswith("/300000\n")


def test_a_time_can_be_shown_but_not_compared():
    def timed(x, n):
        start = last = time.perf_counter()
        for i in range(n):
            x, now = np.sin(x), time.perf_counter()
            print(f"{i}: {1000 * (now - last):.0f} ms, {round((now - start) / (i + 1), 1)}")
            last = now
        return x, time.perf_counter() - start

    def limited(x):
        start = time.time()
        while time.time() - start < 1:  # here
            x = np.sin(x)
        return x

    (_, seconds), shown = printed(lg.jit(timed), 1.0, 2)
    assert re.fullmatch(r"0: \d+ ms, \d+\.\d\n1: \d+ ms, \d+\.\d\n", shown)
    assert seconds > 0
    refused(limited, 1.0, match="can only show or return a time")


class Unstable(Exception):
    pass


def fails(x, case):
    i = case + 3
    if case == 0:
        raise ValueError(f"{x[0]:.2f} at {i}, {x[1] > 0}, {np.float32(x[1])!r}, {{}}")
    if case == 1:
        raise Unstable("state %s after %d steps" % (x, i))  # noqa: UP031
    if case == 2:
        raise RuntimeError("too many", i, x[0])
    assert case != 3, f"case {case} is {'odd' if case % 2 else 'even'}"
    return x[i] if case == 4 else x[-i]


@pytest.mark.parametrize("case", range(6))
def test_a_message_shows_its_values(case, request):
    if case == 1 and request.config.getoption("--target"):
        pytest.skip("an accelerator keeps only the scalars of a message")
    x = np.array([1.5, -0.1])
    with pytest.raises(Exception) as expected:
        fails(x, case)
    with pytest.raises(expected.type) as found:
        lg.jit(fails)(x, case)
    assert str(found.value).splitlines()[0] == str(expected.value).splitlines()[0]


def test_a_batch_reports_its_first_failure():
    def checked(x):
        if x < 0:
            raise ValueError(f"{x} is negative")
        return x**2

    batched = lg.vmap(lg.grad(checked))
    np.testing.assert_array_equal(batched(np.arange(4.0)), 2 * np.arange(4.0))
    with pytest.raises(ValueError, match=r"^-2\.0 is negative"):
        batched(np.array([1.0, -2, -3, 4]))


@pytest.mark.slow
def test_an_accelerator_shows_the_scalars_of_a_message(accelerator):
    compiled, x = lg.jit(fails, target=accelerator), np.array([1.5, -0.25], np.float32)
    with pytest.raises(ValueError, match=r"^1\.50 at 3, False"):
        compiled(x, 0)
    with pytest.raises(Unstable, match=r"^state <run-time value> after 4 steps"):
        compiled(x, 1)
    with pytest.raises(IndexError, match=r"^index -8 is out of bounds for axis 0 with size 2"):
        compiled(x, 5)
