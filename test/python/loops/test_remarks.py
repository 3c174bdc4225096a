"""What a profile says of each loop."""

import numpy as np

import loopgrad as lg


def several(x, k):
    out, decayed = np.zeros(len(x)), 0.0
    for i in range(len(x)):
        y = x[i]
        while y < 100:
            y = y * 1.01 + np.sin(y) ** 2
        out[i] = y
    for i in range(1, len(x)):
        out[i] = np.sin(out[i - 1]) + out[i]
    for i in range(len(x)):
        out[k[i]] = x[i]
    for i in range(len(x)):
        decayed = np.sin(decayed) + out[i]
    for i in range(len(x)):
        if k[i] < 0:
            print(i)
    return decayed + np.cumsum(out)[-1]


FIRST = several.__code__.co_firstlineno
ARGUMENTS = np.linspace(1, 2, 2000), np.arange(2000) // 2


def rows(profile, *, is_backward=False):
    return {x.span.line - FIRST: x for x in profile.loops if x.is_backward == is_backward}


def test_each_loop_has_its_dependence():
    for _ in range(2):  # The second comes from the compile cache.
        profile = lg.jit(several).profile(*ARGUMENTS)
        found = rows(profile)
        assert {line: x.dependence for line, x in found.items()} == {
            2: "",
            4: "whether it goes on depends on the iteration before",
            7: f"an iteration writes `out[i]` (line {FIRST + 8}), "
            f"which another may read as `out[i - 1]` (line {FIRST + 8})",
            9: f"two iterations may write the same element of `out[k[i]]` (line {FIRST + 10})",
            11: f"each iteration needs `decayed` (line {FIRST + 12}) from the one before",
            13: f"`print(i)` (line {FIRST + 15}) has effects, which must come in order",
        }
        assert [line for line, x in found.items() if x.threads] == [2]
        assert "in order" in str(profile) and "Backward loops" not in str(profile)


def test_a_gradient_has_backward_loops():
    profile = lg.grad(several).profile(*ARGUMENTS)
    assert "`decayed`" in rows(profile)[11].dependence
    assert "the derivative through `" in rows(profile, is_backward=True)[7].dependence
    assert "Backward loops" in str(profile)


def test_a_raised_nest_has_the_threads_and_vectors_of_its_kernel(monkeypatch):
    def table(x):
        out = np.empty((len(x), len(x)))
        for i in range(len(x)):
            for j in range(len(x)):
                out[i, j] = np.sin(x[i] * x[j])
        return out

    monkeypatch.setenv("LOOPGRAD_NUM_THREADS", "2")
    outer, inner = lg.jit(table).profile(np.linspace(0, 1, 300)).loops
    assert outer.kernel and inner.kernel and outer.threads and outer.vectors
    assert not (outer.dependence or outer.reasons)
