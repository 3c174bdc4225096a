"""`print` and strings give what Python gives."""

import contextlib
import dataclasses
import enum
import io
import logging
import pprint
import sys
import warnings

import numpy as np
import pytest
import tqdm

import loopgrad as lg
from helpers.frontend_checks import refused
from helpers.output import printed


def prints_alike(function, *calls):
    compiled = lg.jit(function)
    for args in calls:
        assert printed(compiled, *args)[1] == printed(function, *args)[1] != ""


class Phase(enum.Enum):
    SOLID = 1
    LIQUID = 2


@dataclasses.dataclass
class Point:
    x: float
    y: np.ndarray


def values(x, n):
    print("start", n, n / 4, n > 2, x, x[0], x[0] > 0, x.shape, x.dtype, None, sep=" | ")
    print(x.astype(np.float32)[1], x.astype(np.uint8), np.float16(x[0]), x[0] + 2j, x * 1j, end="!")
    print([x[0], n], {"n": n, "x": (x[1:],)}, x[:n], x.reshape(2, 2).T, flush=True)
    print(Point(x[0], x[:2]), Phase.SOLID if x[0] > 1 else Phase.LIQUID, "a" if n > 2 else None)
    history = []
    for i in range(n):
        history.append(float(x[i]))
    print(history, 1 if x[0] > 1 else 2.5)
    print()


def test_print_shows_any_value():
    prints_alike(values, (np.array([1.5, 2, 3, 200]), 3), (np.array([0.5, 2, 3, 4]), 0))


def strings(x, n):
    print(f"{n:4d} {x[0]:.3e} {x!r} {x[1]=} {n!s:>5} {x[2]:{n + 5}.{n}f} {[n, x[0]]} 100%{{}}")
    print("%d %.2f %s %%" % (n, x[0], x), "%(n)d" % {"n": n}, "%g" % x[1])  # noqa: UP031
    print("{} {v:.1f} {v!r}".format(n, v=x[1]), format(x[0], "08.2f"), str(x), repr(x[0]))
    print(("n=" + str(n)).upper().center(12, "*") * 2, ", ".join(f"{v:.1f}" for v in x), "=" * 3)
    print(np.array2string(x, precision=1), str([x[0]]), "#" * n)
    with np.printoptions(precision=2):
        pprint.pprint({"x": x / 3})
    print(x / 3)
    status = "fine"
    for i in range(n):
        if x[i] > 2:
            status = f"x[{i}] = {x[i]} is large"
    if n > 3:
        status += "!"
    print(status)


def test_strings_are_made_when_they_are_shown():
    prints_alike(strings, *((np.array([1.25, 2.5, 3, 1]), n) for n in (1, 3, 4)))


def test_round_gives_the_digits_that_python_gives():
    def rounded(x):
        for value in x:
            print(round(value, 2), round(float(value), 2), round(float(value), 1), round(len(x), 1))

    ties = [*(np.arange(-40, 300) / 200), 2.675, 1.115, 1e300, -1e-9, np.inf, np.nan]
    prints_alike(rounded, (np.array(ties),))


def test_a_string_keeps_the_values_that_it_was_made_from_and_can_be_returned():
    def label(x):
        before = f"x is {x}"
        x += 1
        return before, isinstance(before, str)

    assert lg.jit(label)(np.zeros(2)) == ("x is [0. 0.]", True)


def test_a_string_that_must_be_known_still_unrolls_its_loop():
    def layers(weights, n):
        total = 0.0
        for i in range(n):
            total += weights[f"w{i}"] * len(f"{i + 9}") + getattr(np, f"float{32 * (i + 1)}")(1)
        return total

    weights = {"w0": 2.0, "w1": 3.0}
    assert lg.jit(layers)(weights, 2) == layers(weights, 2)


def test_a_string_of_data_cannot_be_compared():
    def compares(x):
        return f"{x[0]}" == "1.0"  # here

    refused(compares, np.ones(2), match="needs a string that is known")


def test_output_goes_to_the_stream_of_the_call(capsys):
    def report(x, file):
        print("to the", end=" ", file=file)
        file.write(f"file {x}\n")
        print("to stderr", x, file=sys.stderr)
        sys.stdout.write(f"{x}\n")
        sys.stdout.flush()

    compiled = lg.jit(report)
    compiled.lower(1.0, sys.stdout)
    assert capsys.readouterr() == ("", "")
    for x in (1.0, 2.0):
        with contextlib.redirect_stderr(io.StringIO()) as errors:
            compiled(x, file := io.StringIO())
        assert (file.getvalue(), errors.getvalue()) == (f"to the file {x}\n", f"to stderr {x}\n")
    assert capsys.readouterr() == ("1.0\n2.0\n", "")


def test_a_stream_is_the_file_that_it_stands_for():
    compiled = lg.jit(lambda file: file is sys.stdout)
    assert [compiled(sys.stdout), compiled(sys.stderr)] == [True, False]


class Counter:
    def __init__(self):
        self.count, self.total = 0, np.zeros(2)

    def __repr__(self):
        return f"Counter({self.count}, {self.total})"


def test_an_object_is_shown_as_the_loop_has_changed_it():
    def run(counter, n):
        for _ in range(n):
            print(counter)
            counter.count += 1
            counter.total += 2

    assert printed(lg.jit(run), Counter(), 3) == printed(run, Counter(), 3)


def test_output_comes_before_a_later_error_and_not_after_an_earlier_one(capsys):
    def run(x, n):
        for i in range(n):
            print(i)
            print(x[i])

    with pytest.raises(IndexError):
        lg.jit(run)(np.ones(2), 5)
    assert capsys.readouterr().out.split() == ["0", "1.0", "1", "1.0", "2"]


def test_a_bad_format_is_an_error_at_its_line():
    def run(x):
        print(f"{x:.2f}")

    with pytest.raises(TypeError, match=r"(?s)unsupported format.*print\(f"):
        lg.jit(run)(np.ones(2))


def counting(x, n):
    for i in range(n):
        x = x * 2
        print(f"step {i}:", x)
    return x


def test_an_artifact_reports(tmp_path, caplog):
    def run(x):
        for _ in tqdm.trange(2, file=sys.stdout, bar_format="{n}"):
            logging.getLogger("run").error("x is %s", x)
        warnings.warn(f"{x}", RuntimeWarning, stacklevel=1)

    lg.jit(run).export(tmp_path / "a.lg", 1.0)
    with pytest.warns(RuntimeWarning, match="2.0"):
        assert printed(lg.runtime.load(tmp_path / "a.lg"), 2.0)[1].endswith("\r2\n")
    assert caplog.messages == ["x is 2.0"] * 2


def test_an_artifact_prints(tmp_path):
    lg.jit(counting).export(tmp_path / "a.lg", np.ones(2), 1)
    loaded = lg.runtime.load(tmp_path / "a.lg")
    assert printed(loaded, np.ones(2), 3)[1] == printed(counting, np.ones(2), 3)[1]


def test_an_artifact_cannot_hold_a_file(tmp_path):
    file = io.StringIO()

    def run(x):
        print(x, file=file)  # here

    def export(function):
        return lambda x: lg.jit(function).export(tmp_path / "a.lg", x)

    refused(run, 1.0, match="an artifact cannot", transform=export)


@pytest.mark.slow
def test_an_accelerator_prints(accelerator):
    x = np.ones(2, np.float32)
    assert printed(lg.jit(counting, target=accelerator), x, 3)[1] == printed(counting, x, 3)[1]
