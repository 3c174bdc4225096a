"""`torch.compile` and `torch.export`, beside eager PyTorch."""

import copy
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch._higher_order_ops.scan import scan

import loopgrad as lg
from helpers.torch_checks import assert_close, assert_trains_alike, compiled, generated, ir_of
from loopgrad import torch_backend
from loopgrad.importers.runner import recording

pytestmark = pytest.mark.usefixtures("fresh_dynamo")


def _mlp():
    return nn.Sequential(nn.Linear(40, 150), nn.GELU(), nn.LayerNorm(150), nn.Linear(150, 7))


def _cnn():
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        *(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.GroupNorm(2, 8), nn.SiLU(), nn.AvgPool2d(2)),
        *(nn.ConvTranspose2d(8, 4, 3, 2), nn.Upsample(scale_factor=2, mode="bilinear")),
        *(nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(36, 5), nn.LogSoftmax(1)),
    )


def _encoder():
    return nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)


def _embedding():
    return nn.Sequential(nn.Embedding(11, 6, padding_idx=1), nn.Tanh(), nn.Linear(6, 3))


MODELS = {
    "mlp": (_mlp, lambda: torch.randn(9, 40)),
    "cnn": (_cnn, lambda: torch.randn(2, 3, 18, 17)),
    "encoder": (_encoder, lambda: torch.randn(2, 5, 16)),
    "embedding": (_embedding, lambda: torch.randint(11, (4, 5))),
}
RECURRENT = {
    "lstm": lambda: nn.LSTM(5, 8, 2, bidirectional=True, batch_first=True),
    "projected": lambda: nn.LSTM(5, 8, bias=False, proj_size=3),
    "gru": lambda: nn.GRU(5, 8, 2),
    "rnn": lambda: nn.RNN(5, 8, nonlinearity="relu", bidirectional=True),
}


@pytest.mark.slow
def test_the_entry_point_needs_no_import():
    code = (
        "import torch; f = torch.compile(torch.nn.GRU(2, 3), backend='loopgrad', fullgraph=True);"
        "f(torch.ones(4, 2)); import loopgrad as lg\n"
        "with lg.routes() as ran: f(torch.ones(4, 2))\n"
        "print(ran.generated['loopgrad.rnn.default'])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1\n"


@pytest.mark.parametrize("name", MODELS)
def test_inference(name):
    make, draw = MODELS[name]
    model, x = make().eval(), draw()
    with torch.no_grad(), generated():
        assert_close(compiled(model)(x), model(x))


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_training(name):
    make, draw = MODELS[name]
    assert_trains_alike(make(), draw())


@pytest.mark.slow
@pytest.mark.parametrize("name", RECURRENT)
def test_a_recurrent_layer_stays_a_loop(name):
    model, x = RECURRENT[name](), torch.randn(13, 13, 5)
    assert_trains_alike(model, x)
    for run in (compiled(model), torch_backend.load(torch.export.export(model, (x,)))):
        with torch.no_grad(), recording() as calls, generated():
            assert_close(run(x), model(x))
        text = ir_of(calls[0])
        assert "scf.for" in text and text.count("linalg.generic") < 200


def test_an_optimizer_s_step():
    models, x, labels = [nn.Linear(8, 5)], torch.randn(6, 8), torch.randint(5, (6,))
    models.append(copy.deepcopy(models[0]))
    with generated():
        for model, wrap in zip(models, (compiled, lambda step: step), strict=True):
            optimizer = torch.optim.AdamW(model.parameters())
            for _ in range(2):
                wrap(nn.functional.cross_entropy)(model(x), labels, label_smoothing=0.1).backward()
                (
                    torch.compile(optimizer.step, backend="loopgrad")
                    if wrap is compiled
                    else optimizer.step
                )()
    assert_close(*([*model.parameters()] for model in models))


@pytest.mark.slow
@torch.no_grad()
def test_masks_in_pytorch_s_fused_attention():
    layer = nn.TransformerEncoderLayer(
        16, 2, 32, 0, "gelu", batch_first=True, norm_first=True
    ).eval()
    x, later = torch.randn(3, 3, 16), torch.ones(3, 3).triu(1).bool()
    for masks in ((later, None), (None, later.flip(0)), (later, later.flip(0))):
        with generated():
            assert_close(compiled(layer)(x, *masks), layer(x, *masks))
            given = {"attn_mask": masks[0], "key_padding_mask": masks[1]}
            assert_close(
                compiled(layer.self_attn)(x, x, x, **given), layer.self_attn(x, x, x, **given)
            )


def test_dropout_draws_what_pytorch_draws():
    model = nn.Sequential(nn.Linear(8, 30), nn.Dropout(0.3), nn.Linear(30, 8), nn.Dropout(0.5))
    with lg.routes() as ran, recording() as calls:
        assert_trains_alike(model, torch.randn(4, 8), steps=1)
    assert ran.random == {"loopgrad.dropout_mask": 2}
    steps = []
    calls[0].runner.run(calls[0].inputs, lambda step, _: steps.append(step.route.kind))
    assert steps == ["random", "random", "generated"]


def test_attention_stays_whole():
    def attend(q, k, v):
        return nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    inputs = [torch.randn(2, 3, 7, 8, requires_grad=True) for _ in range(3)]
    with generated() as ran:
        slopes = torch.autograd.grad(compiled(attend)(*inputs).square().sum(), inputs)
    assert_close(slopes, torch.autograd.grad(attend(*inputs).square().sum(), inputs))
    assert all("attention" in name for name in ran.generated) and len(ran.generated) == 2


def _branching(x, w):
    return torch.cond(x.sum() > 0, lambda y: y @ w, lambda y: y.sin(), (x,))


def _looping(x, w):
    count = torch.tensor(0)
    return torch.while_loop(lambda k, y: k < 4, lambda k, y: (k + 1, (y @ w).tanh()), (count, x))[1]


def _scanning(x, w):
    last, rows = scan(lambda c, r: ((c @ w + r).tanh(), c * r), x[0].clone(), x, reverse=True)
    return rows + last


@pytest.mark.slow
@pytest.mark.parametrize(
    "function, op", [(_branching, "scf.if"), (_looping, "scf.while"), (_scanning, "scf.for")]
)
def test_control_flow(function, op):
    x, w, run = torch.rand(5, 3), torch.randn(3, 3), compiled(function)
    for given in (x, -x):
        with recording() as calls, generated():
            found = run(given, w)
        assert_close(found, function(given, w))
    assert op in ir_of(calls[0])
    w.requires_grad_()
    with generated():
        slope = torch.autograd.grad(run(x, w).sum(), w)
    assert_close(slope, torch.autograd.grad(function(x, w).sum(), w))


def test_new_shapes_share_one_compile():
    model, compiles = _mlp().eval(), set()
    run = compiled(model)
    with torch.no_grad():
        for rows in (3, 5, 17, 2, 64):
            x = torch.randn(rows, 2, 40)
            with recording() as calls, generated():
                assert_close(run(x), model(x))
            compiles.add(ir_of(calls[0]))
    assert len(compiles) == 2


@pytest.mark.slow
def test_new_shapes_in_training_and_in_convolutions():
    model = _cnn()
    run = compiled(copied := copy.deepcopy(model))
    for shape in ((2, 3, 18, 17), (3, 3, 20, 16), (4, 3, 16, 19)):
        x = torch.randn(shape)
        with generated():
            run(x).square().sum().backward()
        model(x).square().sum().backward()
        assert_close(
            [p.grad for p in copied.parameters()], [p.grad for p in model.parameters()], 1e-4
        )


def test_views_strides_and_writes_are_as_in_eager():
    def function(x, total):
        total += x.sum(0)
        y = x * 2
        return x.t(), y[1:, ::2], y, (y + 1).t().contiguous(), x.t().cos()

    x, totals = torch.randn(5, 4).t(), torch.zeros(2, 5)
    found, expected = compiled(function)(x, totals[0]), function(x, totals[1])
    assert_close((found, totals[0]), (expected, totals[1]))
    assert [y.stride() for y in found] == [y.stride() for y in expected]
    found[1].zero_()
    assert found[0].data_ptr() == x.data_ptr() and found[2][1, 0] == 0


def test_inputs_are_not_copied_or_changed():
    model = nn.Conv2d(3, 4, 3).eval()
    x = torch.randn(2, 3, 8, 8).contiguous(memory_format=torch.channels_last)
    with torch.no_grad(), recording() as calls:
        assert_close(compiled(model)(x), model(x))
    given = []
    calls[0].runner.run(
        calls[0].inputs, lambda step, values: given.extend(step.run.arguments(values)[1:])
    )
    assert all(each.flags.c_contiguous for each in given)
    assert {each.ctypes.data for each in given} == {
        t.const_data_ptr() for t in (x, *model.parameters())
    }
    assert x.untyped_storage().resizable()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_types(dtype):
    model, x = _mlp().to(dtype), torch.randn(9, 40).to(dtype)
    with torch.no_grad(), generated():
        found = compiled(model)(x)
    assert found.dtype == dtype
    assert_close(found.double(), model.double()(x.double()), 8 * torch.finfo(dtype).eps)


def test_numbers_that_depend_on_data():
    def function(x):
        count = (x > 0).sum().item()
        torch._check(count < 5)
        return x[x > 0] * count, x.max().item() + 1

    with torch._dynamo.config.patch(capture_scalar_outputs=True), generated():
        run = compiled(function)
        for x in (torch.tensor([1.0, -2, 3]), torch.tensor([-1.0, -2, -3])):
            assert_close(run(x), function(x))
        with pytest.raises(RuntimeError):
            run(torch.ones(7))


def test_integers_and_floats_that_vary():
    def function(x, shift, scale):
        return torch.roll(x, 1) * scale + shift // 2 + abs(shift) + max(shift, 0)

    run, x = compiled(function), torch.randn(6)
    for shift, scale in ((3, 0.5), (5, 1.5), (-7, -2.5), (-2, 3.5)):
        with generated():
            assert_close(run(x, shift, scale), function(x, shift, scale))


def test_a_bad_index_names_the_line():
    run, table = compiled(lambda x, k: nn.functional.embedding(k, x)), torch.randn(4, 3)
    for bad in (4, -1):
        with pytest.raises(IndexError, match=r"test_backend\.py"):
            run(table, torch.tensor([0, bad]))


@pytest.mark.slow
def test_accelerators(accelerator):
    model, x = _encoder().eval(), torch.randn(2, 5, 16)
    with torch.no_grad(), generated():
        assert_close(compiled(model, target=accelerator)(x), model(x))


@pytest.mark.slow
def test_an_exported_program(tmp_path):
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.calls = _mlp(), nn.Buffer(torch.zeros(()))

        def forward(self, x, *, shift):
            self.calls += 1
            return {"y": self.body(x) + shift * self.calls, "rows": x.shape[0]}

    model, shift = Counting(), torch.ones(7)
    shapes = {"x": {0: torch.export.Dim("rows", max=50)}, "shift": None}
    program = torch.export.export(
        model, (torch.randn(4, 40),), {"shift": shift}, dynamic_shapes=shapes
    )
    torch.export.save(program, tmp_path / "model.pt2")
    run = torch_backend.load(tmp_path / "model.pt2", fallback=False)
    for rows in (4, 9):
        x = torch.randn(rows, 40)
        with generated():
            assert_close(run(x, shift=shift), model(x, shift=shift))
    for bad in (torch.randn(4, 41), torch.randn(51, 40), torch.randn(4, 40).double()):
        with pytest.raises(TypeError, match="do not suit the program"):
            run(bad, shift=shift)


@pytest.mark.parametrize(
    "options, problem",
    [({"taget": "cpu"}, "no option 'taget'"), ({"fallback": "no"}, "True or False")],
)
def test_bad_options(options, problem):
    with pytest.raises(Exception, match=problem):
        compiled(torch.sin, **options)(torch.ones(3))


@pytest.mark.slow
def test_tuning_a_training_step(empty_store):
    model = compiled(nn.Linear(96, 128))
    found = torch_backend.tune(
        lambda x: model(x).sum().backward(), torch.randn(64, 96), trials=4, progress=False
    )
    assert sum(each.trials for each in found) > 0
    with generated():
        assert_close(model(x := torch.randn(64, 96)), model._orig_mod(x))
