"""`lg.tune`, pins, and how compiled code comes by their plans."""

import math
import warnings
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import loopgrad as lg
from helpers import tuning_cases
from helpers.processes import run, script
from helpers.tuning_cases import FACTORS, ScriptedBench, arrays, product
from loopgrad.driver import pipeline
from loopgrad.schedule.plan import Plan
from loopgrad.store import database, queries, schema
from loopgrad.targets import registry
from loopgrad.tuning import kernels, program, session, validation

pytestmark = pytest.mark.usefixtures("empty_store")


def tune(function, *args, **options):
    return lg.tune(function, *args, **{"progress": False, "table": False} | options)


def plan_of(function=product, *args, **options):
    (kernel,) = lg.kernels(function, *(args or FACTORS), **options)
    return kernel


@pytest.fixture
def scripted(monkeypatch):
    """Installs a bench with scripted times. The whole program then gains `overall`."""

    def install(ratio=lambda task, plan, _: 0.4 + 0.1 * abs(plan.unroll[0] - 3), overall=2.0):
        monkeypatch.setattr(program, "LocalBench", bench := ScriptedBench(ratio))
        monkeypatch.setattr(
            validation.Validation, "_compare", lambda _, found: (1.0, 1 / overall if found else 1.0)
        )
        return bench

    return install


@pytest.fixture
def builds(monkeypatch):
    """The plans of each program that is compiled."""
    found, build = [], pipeline.build

    def noting(module, symbol, target):
        found.append(target.plans.by_key)
        return build(module, symbol, target)

    monkeypatch.setattr(pipeline, "build", noting)
    return found


@pytest.mark.slow
def test_it_beats_a_bad_default_for_real(monkeypatch, capsys):
    def scalar(target, shape, threads):
        count = len(shape.extents)
        return Plan(tuple(range(count)), (0,) * count, (1,) * count)

    monkeypatch.setattr(type(registry.host()), "default_plan", scalar)
    monkeypatch.setenv("LOOPGRAD_NUM_THREADS", "1")
    result = lg.tune(product, *FACTORS, trials=8)
    (kernel,) = result.kernels
    assert (result.trials, result.failed, kernel.is_improved) == (8, 0, True)
    assert result.after < result.before and result.scored > 20 * result.trials
    assert (plan_of().plan, plan_of().source) == (kernel.plan, "tuned")
    assert kernel.plan in lg.jit(product).lower(*FACTORS).text("scheduled")
    np.testing.assert_allclose(lg.jit(product)(*FACTORS), product(*FACTORS), atol=1e-4)
    shown = capsys.readouterr()
    assert "8 of 8 trials" in shown.err and "a @ b" in shown.err and not shown.out


@pytest.mark.slow
def test_a_gradient_is_tuned_whole(scripted):
    def loss(w, xs):
        h = xs[0]
        for x in xs:
            h = np.tanh(h @ w + x)
        return np.sum(h)

    args = arrays((40, 40), (7, 12, 40), dtype=float)
    slope = lg.grad(loss)
    expected = slope(*args)
    scripted()
    result = tune(slope, *args, trials=48)
    assert {1, 7} <= {each.calls for each in result.kernels}
    assert any(each.is_improved for each in result.kernels)
    np.testing.assert_allclose(slope(*args), expected, rtol=1e-7)


def test_the_arguments_are_left_alone(scripted):
    def update(a, b):
        a[:, :50] += (a @ b)[:, :50]

    scripted()
    a, b = (each.copy() for each in FACTORS)
    tune(update, a, b, trials=8)
    np.testing.assert_array_equal(a, FACTORS[0])


def test_time_goes_where_calls_times_distance_is_largest(scripted):
    def uneven(a, b, c):
        x = c
        for _ in range(100):
            x = x @ c
        return x, a @ b

    bench = scripted()
    tune(uneven, *FACTORS, np.eye(70, dtype=np.float32), trials=48)
    asked = Counter(key.split("-")[0] for key, _ in bench.asked)
    assert asked["70x70x70"] >= 40


def test_a_lucky_time_is_not_kept(scripted):
    scripted(lambda task, plan, is_rematch: 1.0 if is_rematch else 0.5)
    assert not tune(product, *FACTORS, trials=8).kernels[0].is_improved
    assert plan_of().source == "default"


def test_a_plan_that_slows_the_program_is_not_kept(scripted):
    scripted(overall=0.8)
    (kernel,) = tune(product, *FACTORS, trials=8).kernels
    assert "not in the program" in kernel.note and plan_of().source == "default"


@pytest.mark.slow
def test_a_tuned_plan_stays_unless_it_is_beaten(scripted):
    scripted()
    first = tune(product, *FACTORS, trials=16).kernels[0].plan
    scripted(
        lambda task, plan, is_rematch: 0.5 if str(plan) == first else 0.6 if is_rematch else 0.1
    )
    tune(product, *FACTORS, trials=8)
    assert plan_of().plan == first


def test_a_second_run_resumes(scripted):
    bench = scripted(lambda *_: 2.0)
    tune(product, *FACTORS, trials=16)
    assert tune(product, *FACTORS, trials=8).kernels[0].trials == 1 + 24
    assert len(set(bench.asked)) == len(bench.asked) == 24


@pytest.mark.parametrize("model", ["mlp", "trees"])
@pytest.mark.parametrize("search", ["evolution", "annealing", "random"])
def test_the_seed_decides_the_trials(scripted, empty_store, model, search):
    def asked(seed):
        empty_store.unlink(missing_ok=True)
        bench = scripted()
        tune(product, *FACTORS, trials=20, seed=seed, model=model, search=search)
        return bench.asked

    assert asked(1) == asked(1) != asked(2)


@pytest.mark.slow
def test_a_cold_model_finds_what_random_search_misses(scripted, empty_store):
    def ratio(task, plan, _):
        wanted = zip((*plan.unroll, *plan.tiles), (5, 2, 2, 10, 0, 0), strict=True)
        return 0.1 + 0.1 * sum(abs(math.log((x + 1) / (y + 1))) for x, y in wanted)

    def best(search):
        empty_store.unlink(missing_ok=True)
        scripted(ratio)
        return tune(product, *FACTORS, trials=48, search=search, pretrained=False).kernels[0].after

    assert max(best("evolution"), best("annealing")) < best("random")


@pytest.mark.slow
def test_the_deadline_ends_the_search(scripted, monkeypatch):
    clock, bench = [0.0], scripted()

    def slow(*args):
        clock[0] += 1
        return ScriptedBench.measure(bench, *args)

    bench.measure = slow
    monkeypatch.setattr(session, "_LEAST_HOPE", 0)
    monkeypatch.setattr(session.time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(kernels.KernelTuner, "confirming_seconds", lambda _: 2)
    result = tune(product, *FACTORS, seconds=20)
    assert 15 <= result.seconds <= 20 and result.kernels[0].is_improved


def upgrade():
    database.transact(
        lambda x: [x.execute(f"UPDATE {t} SET compiler = 'old'") for t in ("plans", "trials")],
        writes=True,
    )


def test_another_compiler_s_plans_are_used_and_tried_first(scripted):
    scripted()
    best = tune(product, *FACTORS, trials=16).kernels[0].plan
    upgrade()
    assert (plan_of().source, plan_of().plan) == ("tuned", best)
    bench = scripted(lambda *_: 2.0)
    tune(product, *FACTORS, trials=4)
    assert best in [str(plan) for _, plan in bench.asked] and plan_of().plan != best


def test_another_compiler_s_plan_is_passed_over_if_it_is_no_longer_legal():
    machine = pipeline.CompileOptions.named("cpu").machine
    queries.set_plans(machine, {plan_of().key: (Plan((0,), (0,), (1,)), 2.0)})
    upgrade()
    with warnings.catch_warnings(action="error"):
        assert plan_of().source == "default"


def store_plan(speedup, **fields):
    """As if tuning had found a plan for `product(*FACTORS)`."""
    task, machine = tuning_cases.task(), pipeline.CompileOptions.named("cpu").machine
    found = replace(task.default, **fields)
    queries.merge({"kernels": [(task.key, schema.shape_to_text(task.shape))]})
    queries.set_plans(machine, {task.key: (found, speedup)})


def test_a_plan_serves_nearby_and_run_time_sizes(builds):
    near, far = arrays((70, 90), (90, 97)), arrays((200, 83), (83, 97))
    compiled, general = lg.jit(lambda a, b: a @ b), lg.jit(product, dynamic={"a": [0]})
    compiled(*near)
    store_plan(1.5, unroll=(3, 1, 2), tiles=(33, 0, 0), parallel=(0,), stage=())
    builds.clear()
    found = plan_of(product, *near)
    assert found.source == "nearby" and "tiles = [36, 0, 0], unroll = [3, 1, 2]" in found.plan
    assert "tiles = [33, 0, 0], unroll = [3, 1, 2]" in general.lower(*far).text("scheduled")
    np.testing.assert_allclose(compiled(*near), product(*near), atol=1e-4)
    assert len(builds) == 1
    np.testing.assert_allclose(general(*far), product(*far), atol=1e-4)
    for others in (far, (near[0], near[1].astype(float))):
        assert {each.source for each in lg.kernels(product, *others)} == {"default"}
    assert plan_of(lambda a, b: a @ b.T, *arrays((70, 90), (97, 90))).source == "default"
    store_plan(1.02, unroll=(3, 1, 2))
    assert plan_of(product, *near).source == "default"


def test_a_kernel_inside_a_task_is_tuned_for_one_thread():
    def layers(xs, w):
        out = np.zeros(len(xs))
        for k in range(len(xs)):
            h = xs[k]
            while np.sum(h * h) > 1:
                h = np.tanh(h @ w) / 50
            out[k] = np.sum(h)
        return out

    found = [x.task for x in tuning_cases.uses(layers, *arrays((64, 40, 40), (40, 40))) if x.task]
    assert {(x.options.threads, x.machine.threads) for x in found if x.shape.reduced} == {(1, 2)}
    assert tuning_cases.task().options.threads == 2


def test_it_stops_when_trials_gain_nothing(scripted, monkeypatch):
    monkeypatch.setattr(kernels, "_HALF_LIFE", 2)
    scripted(lambda *_: 1.1)
    result = tune(product, *FACTORS, seconds=600, search="random")
    assert result.is_at_limit and result.trials <= 32 and "at its limit" in str(result)
    assert not tune(product, *FACTORS, trials=40, search="random").is_at_limit


def test_what_cannot_be_tuned_says_why(scripted):
    def mixed(a, rows, v):
        return a[rows] * 2, v * v

    scripted()
    result = tune(mixed, FACTORS[0], np.arange(50), np.ones(4), trials=8)
    assert {"reads by index", "too small to time"} <= {each.note for each in result.kernels}
    assert "nothing to tune" in str(tune(lambda x: x * x, 2.0, trials=8))


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"seconds": 0}, ValueError),
        ({"seconds": math.nan}, ValueError),
        ({"seconds": "3"}, TypeError),
        ({"trials": -1}, ValueError),
        ({"trials": 2.5}, TypeError),
        ({"seed": -1}, ValueError),
        ({"model": "forest"}, ValueError),
        ({"search": "luck"}, ValueError),
        ({"target": "abacus"}, lg.Error),
    ],
)
def test_bad_options(options, error):
    with pytest.raises(error, match=next(iter(options))):
        tune(product, *FACTORS, **options)


def test_the_program_s_own_error_comes_through():
    with pytest.raises(IndexError):
        tune(lambda a, k: a[k] * 2, FACTORS[0], 100, trials=1)


def test_earlier_functions_follow_at_their_next_call(scripted, builds):
    compiled, other = lg.jit(lambda a, b: a @ b), lg.jit(lambda a: a + 1)
    compiled(*FACTORS), other(FACTORS[0])
    scripted()
    (kernel,) = tune(product, *FACTORS, trials=8).kernels
    builds.clear()
    for _ in range(2):
        np.testing.assert_allclose(compiled(*FACTORS), product(*FACTORS), atol=1e-4)
        other(FACTORS[0])
    assert [str(plans[kernel.key]) for plans in builds] == [kernel.plan]


@pytest.mark.slow
def test_they_follow_another_process_too(tmp_path, builds):
    compiled = lg.jit(lambda a, b: a @ b)
    compiled(*FACTORS)
    code = """
        def f(a, b):
            return a @ b
        args = np.ones((61, 83), "f"), np.ones((83, 97), "f")
        lg.pin(lg.kernels(f, *args)[0], lanes=2)
    """
    run(script(tmp_path, code))
    compiled(*FACTORS)
    assert [[plan.lanes for plan in each.values()] for each in builds] == [[], [2]]


def test_plans_belong_to_their_hardware_and_threads(monkeypatch):
    lg.pin(plan_of(target="neon"), lanes=2)
    assert [plan_of(target=x).source for x in ("neon", "avx2")] == ["pinned", "default"]
    monkeypatch.setenv("LOOPGRAD_NUM_THREADS", "3")
    assert plan_of(target="neon").source == "default"


@pytest.mark.slow
def test_a_pin_wins_until_it_is_removed(scripted):
    scripted()
    tuned = tune(product, *FACTORS, trials=8).kernels[0].plan
    pinned = lg.pin(plan_of(), "unroll = [2, 1, 3]", lanes=4)
    assert "unroll = [2, 1, 3]" in pinned and "lanes = 4" in pinned
    assert pinned in lg.jit(product).lower(*FACTORS).text("scheduled")
    np.testing.assert_allclose(lg.jit(product)(*FACTORS), product(*FACTORS), atol=1e-4)
    result = tune(product, *FACTORS, trials=8)
    assert (result.trials, result.kernels[0].note, plan_of().plan) == (0, "pinned", pinned)
    lg.unpin(plan_of())
    assert plan_of().plan == tuned


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("unroll = [1, 2]", "3 entries"),
        ("order = [2, 0, 1]", "reduced dimensions"),
        ("lanes = 3", "power of two"),
        ("lanes = 4.0", "an integer"),
        ("tiles = [0, 0, 0], parallel = [0]", "tiled dimensions"),
        ("stage = [2]", "inputs"),
        ("tile = [1, 1, 1]", "not a field"),
        ("fast please", "reads like"),
    ],
)
def test_bad_pins(text, message):
    with pytest.raises(ValueError, match=message):
        lg.pin(plan_of(), text)
    assert plan_of().source == "default"


def test_a_stored_plan_that_does_not_fit_is_passed_over():
    machine = pipeline.CompileOptions.named("cpu").machine
    queries.set_plans(machine, {plan_of().key: (Plan((0,), (0,), (1,)), 2.0)})
    with pytest.warns(UserWarning, match="is not used"):
        found = lg.jit(lambda a, b: a @ b)(*FACTORS)
    np.testing.assert_allclose(found, product(*FACTORS), atol=1e-4)


@pytest.mark.slow
def test_replay_stays_bit_identical_under_tuned_plans(scripted):
    def chaos(x, w):
        for _ in range(60):
            x = np.sin(3 * x @ w) if x[0, 0] > 0 else np.cos(2 * x @ w)
        return np.sum(x)

    args = arrays((9, 40), (40, 40), dtype=float)
    tight, roomy = (lg.grad(chaos, memory=size) for size in ("96KiB", "64MiB"))
    scripted()
    assert tune(tight, *args, trials=24).speedup > 1
    np.testing.assert_array_equal(tight(*args), roomy(*args))


def test_another_target_is_tuned_under_its_own_name(scripted):
    if not registry.resolve("sse4").runs_here():
        pytest.skip("it needs x86-64")
    scripted()
    with warnings.catch_warnings(action="error"):
        tune(lg.jit(product, target="sse4"), *FACTORS, trials=8)
    assert [plan_of(target=x).source for x in ("sse4", "cpu")] == ["tuned", "default"]
