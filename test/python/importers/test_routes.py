"""Replacements, generated code and fallback, in that order."""

import pytest
import torch
from torch.nn.functional import gelu

import loopgrad as lg
from helpers.torch_checks import assert_close, compiled, generated
from loopgrad import torch_backend

pytestmark = pytest.mark.usefixtures("fresh_dynamo")


def _mixed(x):
    return gelu(torch.lgamma(x.exp() + 1).t()).sum(0)


def test_fallback_warns_once_and_names_the_line():
    run, x = compiled(_mixed, fallback=True), torch.randn(3, 4)
    with pytest.warns(
        lg.FallbackWarning, match=r"aten.lgamma.default \(.*test_routes.py:\d+\)"
    ) as seen:
        with lg.routes() as ran:
            assert_close([run(x), run(x)], [_mixed(x)] * 2)
    assert sum(each.category is lg.FallbackWarning for each in seen) == 1
    assert ran.fallback == {"aten.lgamma.default": 2} and ran.generated["aten.gelu.default"] == 2


def test_fallback_can_be_an_error():
    with pytest.raises(
        Exception, match=r"test_routes.py:\d+: aten.lgamma.default cannot be compiled"
    ):
        compiled(_mixed)(torch.randn(3, 4))


def test_a_type_that_is_not_supported_falls_back():
    def function(x):
        return (x * 50).to(torch.uint8).add(250).float().sqrt()

    with pytest.warns(lg.FallbackWarning, match="torch.uint8"), lg.routes() as ran:
        assert_close(compiled(function, fallback=True)(x := torch.rand(9)), function(x))
    assert "aten.sqrt.default" in ran.generated


def test_what_only_the_target_refuses_is_found():
    def function(x):
        return (x.sin() + 1).double().cumsum(0).float().tanh() * 2

    with pytest.warns(lg.FallbackWarning, match="float64"), lg.routes() as ran:
        run, x = compiled(function, target="npu", fallback=True), torch.randn(40)
        assert_close([run(x), run(x)], [function(x)] * 2)
    assert set(ran.fallback) == {"aten._to_copy.default", "aten.cumsum.default"}
    assert ran.generated["aten.sin.default"] == ran.generated["aten.tanh.default"] == 2


def test_a_replacement_comes_first_and_can_be_removed():
    run, x = compiled(lambda x: gelu(x + 1, approximate="tanh") * 2), torch.randn(3, 4)
    expected = run(x)
    with lg.replace_operator(torch.ops.aten.gelu, lambda x, approximate: x * len(approximate)):
        with lg.routes() as ran:
            assert_close(run(x), (x + 1) * 8)
    assert ran.replaced == {"aten.gelu.default": 1}
    assert_close(run(x), expected)


def test_a_replacement_fills_a_gap_with_the_user_s_kernel():
    @torch.library.custom_op("mine::cube", mutates_args=())
    def cube(x: torch.Tensor) -> torch.Tensor:
        return x**3

    cube.register_fake(torch.empty_like)
    x = torch.randn(5)
    with lg.replace_operator("mine::cube", lg.jit(lambda x: x * x * x)), generated() as ran:
        assert_close(compiled(lambda x: cube(x) + 1)(x), x**3 + 1)
    assert ran.replaced == {"mine.cube.default": 1}


def test_a_replacement_for_another_target_is_not_used():
    with lg.replace_operator("aten.sin", torch.cos, target="npu"):
        assert_close(compiled(lambda x: x.sin())(x := torch.randn(3)), x.sin())


@pytest.mark.parametrize("wrong", [lambda x: x[1:], torch.Tensor.double, lambda x: (x, x)])
def test_a_replacement_s_result_is_checked(wrong):
    with (
        lg.replace_operator("aten.sin.default", wrong),
        pytest.raises(TypeError, match="must give"),
    ):
        compiled(lambda x: x.sin() + 1)(torch.randn(3))


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("aten.linear", "decomposed"),
        ("aten.lstm", "decomposed"),
        (torch.ops.aten.layer_norm.default, "decomposed"),
        ("aten.relu_", "in place"),
        ("aten.sigmod", "is it aten.sigmoid"),
        ("aten.add.Tenor", "no such operator"),
        ("higher_order.loop", "no such operator"),
        ("torch.nn.functional.gelu", "not functions"),
        ("softmax", "is it Softmax"),
    ],
)
def test_a_name_that_cannot_match_is_refused(name, reason):
    with pytest.raises(lg.Error, match=reason):
        lg.replace_operator(name, print)


@pytest.mark.parametrize(
    "name",
    "aten.addmm aten._fft_r2c aten.rand_like higher_order.cond loopgrad.rnn operator.add "
    "later::defined Conv ai.onnx.ml.Scaler com.microsoft.Gelu".split(),
)
def test_a_name_that_can_match_is_taken(name):
    with lg.replace_operator(name, print) as replacement:
        assert replacement.operator == name.replace("::", ".")


def test_a_replacement_for_an_unknown_target_is_refused():
    with pytest.raises(lg.Error, match="unknown target"):
        lg.replace_operator("aten.sin", print, target="gpu")


def test_a_replacement_that_only_export_can_use_warns():
    x, attend = torch.randn(1, 1, 4, 8), torch.nn.functional.scaled_dot_product_attention
    with (
        lg.replace_operator("aten.scaled_dot_product_attention", print),
        pytest.warns(UserWarning, match="no effect under torch.compile"),
    ):
        compiled(lambda x: attend(x, x, x))(x)


@pytest.mark.parametrize("name", ["aten.gelo", "aten.add_", "gelu"])
def test_a_name_that_cannot_match_is_not_excluded(name):
    program = torch.export.export(torch.nn.GELU(), (torch.ones(2),))
    with pytest.raises(lg.Error, match=f"{name} cannot be excluded"):
        torch_backend.load(program, exclude=[name])


def test_an_operator_can_be_excluded():
    with pytest.warns(lg.FallbackWarning, match="excluded"), lg.routes() as ran:
        assert_close(
            compiled(lambda x: gelu(x) + 1, exclude=["aten.gelu"])(x := torch.randn(3)), gelu(x) + 1
        )
    assert ran.fallback == {"aten.gelu.default": 1}


def test_one_variable_sends_everything_back(monkeypatch):
    monkeypatch.setenv("LOOPGRAD_DISABLE", "1")
    model, x = torch.nn.Linear(4, 3), torch.randn(2, 4)
    with lg.routes() as ran, pytest.warns(lg.FallbackWarning, match="LOOPGRAD_DISABLE"):
        assert torch.equal(compiled(model)(x), model(x))
        assert torch.equal(torch_backend.load(torch.export.export(model, (x,)))(x), model(x))
    assert not ran.generated
