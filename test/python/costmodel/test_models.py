"""The cost models: what they learn, how they transfer, and their files."""

import io
import json
import pickle

import numpy as np
import pytest
from scipy.stats import spearmanr

import loopgrad as lg
from helpers.tuning_cases import RATES, arrays, product, task
from loopgrad.costmodel import files
from loopgrad.costmodel.model import Features, Group, Samples
from loopgrad.costmodel.transfer import Learner
from loopgrad.schedule import plan
from loopgrad.schedule.batch import Batch, rows_of
from loopgrad.targets.cpu.plans.bodies import Body
from loopgrad.targets.cpu.plans.features import feature_names

NAMES = "a", "b", "c", "d"


def group(count, seed, sign=1, scale=1.0):
    x = np.random.default_rng(seed).uniform(-1, 1, (count, 4)).astype(np.float32)
    return Group(Features(NAMES, x), scale * np.exp(sign * (x[:, 0] + x[:, 1] ** 2), dtype=float))


def agreement(model, sign=1):
    unseen = group(300, 99, sign)
    return spearmanr(model.predict(unseen.features).mean, -unseen.seconds)[0]


@pytest.fixture(scope="module", params=files.KINDS)
def base(request):
    groups = [group(200, 0), group(200, 1, scale=1000.0)]
    return files.kind_named(request.param).train(Samples(groups), 0)


def test_it_ranks_across_groups_of_any_scale(base):
    assert agreement(base) > 0.9


def test_a_good_base_is_trusted_and_beats_a_cold_start(base):
    warm, cold = (Learner(type(base), each, 0) for each in (base, None))
    for learner in (warm, cold):
        learner.learn([group(8, 2)])
    assert warm.trust > 0.8
    assert agreement(warm.model) > max(0.8, agreement(cold.model))


def test_a_misleading_base_loses_trust_and_is_overruled(base):
    learner = Learner(type(base), base, 0)
    learner.learn([group(60, 2, sign=-1)])
    assert learner.trust < 0.1
    assert agreement(learner.model, sign=-1) > 0.6


def test_failures_rank_last():
    seconds = np.array([2.0, np.inf, 1.0])
    assert np.argsort(Group(group(3, 0).features, seconds).speeds()).tolist() == [1, 0, 2]


def test_the_ensemble_is_less_sure_far_from_its_data():
    near = group(200, 0)
    model = files.kind_named("mlp").train(Samples([near]), 0)
    far = Features(NAMES, 3 * near.features.values)
    assert (
        model.predict(far).uncertainty.mean() > 2 * model.predict(near.features).uncertainty.mean()
    )


def test_the_penalty_keeps_fine_tuning_near_the_base():
    model = files.kind_named("mlp").train(Samples([group(200, 0)]), 0)
    contrary = Samples([group(8, 2, sign=-1)])
    assert agreement(model.adapt(contrary, 1, 0)) > agreement(model.adapt(contrary, 0, 0))


def test_a_file_gives_the_same_predictions(base, tmp_path):
    adapted, features = base.adapt(Samples([group(20, 3)]), 0.5, 0), group(9, 4).features
    files.write(adapted, tmp_path / "model")
    np.testing.assert_array_equal(
        files.read(tmp_path / "model").predict(features), adapted.predict(features)
    )


def test_a_model_reads_its_features_by_name(base):
    names, values = group(9, 4).features
    more = Features(("new", *names[::-1]), np.c_[values[:, :1], values[:, ::-1]])
    np.testing.assert_allclose(
        base.predict(more).mean, base.predict(Features(names, values)).mean, atol=1e-5
    )


def rewritten(data, header=(), **parts):
    found = dict(np.load(io.BytesIO(data))) | parts
    described = json.dumps(json.loads(found["header"].tobytes()) | dict(header)).encode()
    np.savez(content := io.BytesIO(), **found | {"header": np.frombuffer(described, np.uint8)})
    return content.getvalue()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: pickle.dumps(print), "not a loopgrad cost model"),
        (lambda data: data[: len(data) // 2], "not a loopgrad cost model"),
        (lambda data: data[:300] + bytes(50) + data[350:], "cannot use"),
        (lambda data: rewritten(data, {"version": 2}), "version 2"),
        (lambda data: rewritten(data, {"kind": "forest"}), "forest"),
        (lambda data: rewritten(data, {"features": ["a"]}), "cannot use"),
        (lambda data: rewritten(data, weights=[print], scaling=[print]), "allow_pickle"),
    ],
)
def test_bad_files_are_refused(base, tmp_path, damage, message):
    files.write(base, path := tmp_path / "model.npz")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(lg.Error, match=message):
        files.read(path)


@pytest.mark.parametrize("kind", files.KINDS)
def test_the_shipped_model_knows_a_good_product(kind):
    model = files.read(files.shipped(kind))
    assert set(model.names) <= set(feature_names())
    big = task(product, *arrays((500, 600), (600, 700)), target="avx2")
    worse = ["unroll = [1, 4, 1]", "parallel = []", "unroll = [12, 1, 1], lanes = 4"]
    plans = [big.default, *(plan.changed(big.default, each) for each in worse)]
    features = big.space(RATES).features(rows_of(plans, big.shape))
    assert model.predict(features).mean.argmax() == 0


def test_the_order_of_a_window_s_loops_decides_what_waits_in_registers():
    def blur(x, w):
        return lg.nn.conv2d(x, w, groups=8)

    each = task(blur, *arrays((1, 8, 42, 34), (8, 1, 3, 3)), target="avx2")
    rows = plan.changed(each.default, "unroll = [1, 1, 1, 5, 1, 1, 1, 1]")
    orders = [{"order": [0, 1, 2, 3, 4, 5, *window]} for window in ((6, 7), (7, 6))]
    body = Body(Batch(rows_of([plan.changed(rows, x) for x in orders], each.shape), each.shape))
    assert body.waiting.tolist() == [4 * 3, 4]
