"""Where work runs, and what passes between the host and the device."""

import numpy as np
import pytest

import loopgrad as lg
from helpers import suite
from helpers.devices import described, device_of, launch_count, use_of
from helpers.oracle import assert_same, check
from helpers.suite import floats

LARGE = floats(1 << 18)


def decay(x, steps):
    for _ in range(steps):
        x = 0.9 * np.sin(x) + np.mean(x)
    return np.sum(x * x)


def until_small(x, limit):
    steps = 0
    while np.max(np.abs(x)) > limit and np.min(x) < 1 and steps < 100:
        x, steps = 0.5 * x, steps + 1
    return steps


def test_a_loop_of_small_steps_is_one_launch(accelerator):
    compiled = lg.jit(suite.pendulum, target=accelerator)
    few, many = (use_of(compiled, floats(2), steps) for steps in (3, 3000))
    assert launch_count(few) == launch_count(many) == 1


@pytest.mark.parametrize("memory", [None, "64MiB"])
def test_a_small_loop_s_gradient_takes_few_launches(accelerator, memory):
    use = use_of(
        lg.grad(suite.flight, memory=memory, target=accelerator), np.float32(0.1), floats(2) + 40
    )
    assert launch_count(use) < (100 if memory else 6)


@pytest.mark.parametrize("derive", [lg.jit, lg.grad])
def test_a_counted_loop_of_large_steps_transfers_nothing(accelerator, derive):
    few, many = (use_of(derive(decay, target=accelerator), LARGE, steps) for steps in (2, 12))
    assert launch_count(many) >= launch_count(few) + 10
    assert (many.uploads, many.downloads) == (few.uploads, few.downloads)
    assert many.uploaded_bytes == LARGE.nbytes


@pytest.mark.slow
def test_a_budget_keeps_its_checkpoints_on_the_device(accelerator):
    slope = lg.grad(decay, memory=8 * LARGE.nbytes, target=accelerator)
    few, many = (use_of(slope, LARGE, steps) for steps in (2, 24))
    assert (many.uploads, many.downloads) == (few.uploads, few.downloads)
    assert many.peak_bytes - few.peak_bytes < 9 * LARGE.nbytes


def test_a_while_reads_one_flag_in_each_iteration(accelerator):
    compiled = lg.jit(until_small, target=accelerator)
    few, many = (use_of(compiled, LARGE, limit) for limit in (1.0, 1e-3))
    more = until_small(LARGE, 1e-3) - until_small(LARGE, 1.0)
    assert many.downloads - few.downloads == more == 10
    assert many.downloaded_bytes - few.downloaded_bytes <= 128 * more
    assert many.uploads == few.uploads == 1


def test_what_steers_a_whole_loop_is_read_once(accelerator):
    def partly(x, steps):
        limit = int(np.argmax(x[:5]))
        for k in range(steps):
            x = np.sin(x) if k < limit + 1 else x + 1
        return x

    check(partly, LARGE, 6, target=accelerator)
    few, many = (use_of(lg.jit(partly, target=accelerator), LARGE, steps) for steps in (2, 12))
    assert few.downloads == many.downloads


def test_a_steady_loop_asks_the_device_for_no_memory(accelerator):
    compiled, pool = lg.jit(decay, target=accelerator), device_of(accelerator).pool
    compiled(LARGE, 3)
    before = pool.requests, pool.held
    compiled(LARGE, 30)
    assert (pool.requests, pool.held) == before


@pytest.mark.parametrize(
    "function, shapes",
    [
        (np.tanh, [(1 << 20,)]),
        (np.sum, [(1 << 20,)]),
        (lambda x: np.max(x, axis=1), [(1024, 1024)]),
        (lambda x: np.sum(x, axis=0), [(4096, 256)]),
        (np.matmul, [(512, 64), (64, 512)]),
    ],
)
def test_a_large_kernel_is_spread_over_the_device(accelerator, function, shapes):
    accelerator = accelerator.replace("opencl", "opencl-generic")  # PoCL may have few cores.
    use = use_of(lg.jit(function, target=accelerator), *(floats(*shape) for shape in shapes))
    blocks, threads = max(use.launches)
    assert blocks >= (24 if accelerator == "npu" else 8)
    assert threads >= (1 if accelerator == "npu" else 64)


def test_a_scatter_is_one_wide_launch():
    rows, table = suite.places(5000, 50), floats(50, 32)
    use = use_of(lg.grad(lambda table: np.sum(table[rows] ** 2), target="opencl"), table)
    assert launch_count(use) < 10
    assert "add_atomically_f32(heap" in lg.grad(
        lambda x: np.sum(x[rows] ** 2), target="opencl"
    ).lower(table).text("target")


@pytest.mark.parametrize("size", [10, 1 << 17])
def test_a_failed_check_points_at_its_line_and_spoils_no_later_call(accelerator, size):
    def walk(x, steps):
        place = 0
        for _ in range(steps):
            place += int(x[place])
            x = x + 1
        return x

    compiled, x = lg.jit(walk, target=accelerator), np.full(size, size // 10, np.float32)
    with pytest.raises(IndexError, match=r"(?s)out of bounds.*int\(x\[place\]\)"):
        compiled(x, 20)
    assert_same(compiled(x, 2), walk(x, 2))


def test_the_first_error_is_the_one_that_is_raised(accelerator):
    def twice_wrong(x, k):
        return x[int(x[0])] + x[k]

    with pytest.raises(IndexError, match=r"\n *\^{12}$"):
        lg.jit(twice_wrong, target=accelerator)(np.float32([9, 1]), 7)


def test_a_task_can_have_more_inputs_than_a_kernel_has_parameters(accelerator):
    def mix(x, weights):
        for _ in range(3):
            for weight in weights:
                x = x * 0.5 + weight
        return x

    check(mix, np.float32(1), [np.float32(k) for k in range(150)], target=accelerator)


@pytest.mark.parametrize("memory", [1000, 1500, 4000, 20_000])
def test_a_budget_is_scheduled_as_on_the_cpu(memory):
    def schedule(function, args, target):
        (budget,) = lg.grad(function, memory=memory, target=target).profile(*args).budgets
        return budget.peak_bytes, budget.least_bytes, [loop[1:] for loop in budget.loops]

    cases = [(suite.pendulum, (floats(2), 3000)), (suite.nested, (floats(3), 200))]
    for function, args in [*cases, (suite.flight, (np.float32(0.01), floats(2) + 300))]:
        assert schedule(function, args, "npu") == schedule(function, args, "cpu")


def test_a_budget_that_is_too_small_names_the_least(accelerator):
    with pytest.raises(lg.BudgetError, match=r"least that works is \d+ bytes"):
        lg.grad(suite.pendulum, memory=8, target=accelerator)(floats(2), 100)


def test_exhausted_memory_is_a_memory_error(accelerator):
    def spread(x, n):
        return np.sum(np.cumsum(np.zeros(int(x[0]) << n, np.float32) + x[1]))

    compiled = lg.jit(spread, target=accelerator)
    for bits in (42, 62):
        with pytest.raises(MemoryError, match="no room"):
            compiled(np.float32([1, 2]), bits)
    assert compiled(np.float32([1, 2]), 2) == 20


def test_tapes_that_outgrow_the_device_fall_back_on_a_budget(tmp_path):
    x, target = floats(4096), described(tmp_path, "npu-310b", memory_mib=4)

    def drift(x, steps):
        while steps > 0:
            x, steps = x + 1e-3 * np.sin(x), steps - 1
        return np.sum(x * x)

    assert_same(lg.grad(drift, target=target)(x, 400), lg.grad(drift)(x, 400))


def test_a_profile_has_the_kernels_and_the_loops(accelerator):
    profile = lg.grad(decay, target=accelerator).profile(LARGE, 5)
    assert_same(profile.result, lg.grad(decay)(LARGE, 5), rtol=1e-4)
    assert profile.kernels[0].calls == 5 and profile.kernels[0].span.file == __file__
    assert profile.device.uploaded_bytes == LARGE.nbytes
    assert ("simulated" in str(profile).splitlines()[0]) == (accelerator == "npu")
    resident = lg.jit(decay, target=accelerator).profile(floats(100), 7).kernels
    assert "loop" in [each.extents for each in resident] and 7 in [each.calls for each in resident]


def test_a_callee_returns_a_scalar_that_has_steered_its_loop(accelerator):
    def steps(x, n):
        flips = x[0] < 0
        for _ in range(n):
            x = -np.sin(x) if flips else x
            flips = x[0] > 0
        return x, flips

    def loss(x, n):
        x, flips = lg.checkpoint(steps)(x, n)
        return np.sum(x * x) * np.where(flips, np.float32(2), np.float32(3))

    for n in (1, 2, 1):
        found = lg.value_and_grad(loss, target=accelerator)(-np.abs(LARGE), n)
        assert_same(found, lg.value_and_grad(loss)(-np.abs(LARGE), n), rtol=1e-4)
