"""Hugging Face's models, small and with random weights."""

import copy

import pytest
import torch
import transformers as hf

from helpers.torch_checks import assert_close, compiled, generated
from loopgrad import torch_backend
from loopgrad.driver import compiler
from loopgrad.importers.runner import recording

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("fresh_dynamo")]

_TEXT = {"vocab_size": 99, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
_SIZES = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 40,
}


def _tokens(batch=2, length=9):
    ids, mask = torch.randint(3, 99, (batch, length)), torch.ones(batch, length, dtype=torch.long)
    mask[-1, :2] = 0
    return {"input_ids": ids, "attention_mask": mask}


def _images():
    return {"pixel_values": torch.randn(2, 3, 32, 32)}


def _pairs():
    return _tokens() | {"decoder_input_ids": torch.randint(3, 99, (2, 4))}


MODELS = {
    "resnet": (
        lambda: hf.ResNetForImageClassification(
            hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 2])
        ),
        _images,
    ),
    "vit": (
        lambda: hf.ViTForImageClassification(hf.ViTConfig(image_size=32, patch_size=8, **_SIZES)),
        _images,
    ),
    "bert": (lambda: hf.BertModel(hf.BertConfig(**_TEXT, **_SIZES)), _tokens),
    "gpt2": (
        lambda: hf.GPT2LMHeadModel(hf.GPT2Config(**_TEXT, n_embd=32, n_layer=2, n_head=4)),
        _tokens,
    ),
    "llama": (
        lambda: hf.LlamaForCausalLM(hf.LlamaConfig(**_TEXT, **_SIZES, num_key_value_heads=2)),
        _tokens,
    ),
    "t5": (
        lambda: hf.T5ForConditionalGeneration(
            hf.T5Config(
                **_TEXT,
                d_model=32,
                d_kv=8,
                d_ff=40,
                num_layers=2,
                num_heads=4,
                decoder_start_token_id=0,
            )
        ),
        _pairs,
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_inference(name):
    make, draw = MODELS[name]
    model, inputs = make().eval(), draw()
    with torch.no_grad(), generated():
        assert_close(compiled(model)(**inputs)[0], model(**inputs)[0])


@pytest.mark.parametrize("name", ["resnet", "vit", "gpt2"])
def test_training(name):
    make, draw = MODELS[name]
    model, inputs, seen = make().train(), draw(), []
    with generated():
        for module in (copy.deepcopy(model), model):
            torch.manual_seed(1)
            (compiled(module) if module is not model else model)(**inputs)[
                0
            ].sin().mean().backward()
            seen.append([each.grad for each in module.parameters()])
    assert_close(*seen, 1e-4)


@pytest.mark.parametrize("name", ["gpt2", "t5"])
def test_an_exported_model(name):
    make, draw = MODELS[name]
    model, inputs = make().eval(), draw() | {"use_cache": False}
    run = torch_backend.load(torch.export.export(model, (), inputs), fallback=False)
    with generated():
        assert_close(run(**inputs).logits, model(**inputs).logits)


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    "name, cache", [("gpt2", "dynamic"), ("llama", "static"), ("t5", "dynamic")]
)
def test_generating_with_a_cache(name, cache, monkeypatch):
    model, inputs = MODELS[name][0]().eval(), _tokens()
    options = {
        "do_sample": False,
        "min_new_tokens": 12,
        "max_new_tokens": 12,
        "cache_implementation": cache,
    }
    options |= {"return_dict_in_generate": True, "output_logits": True}
    expected = model.generate(**inputs, **options)
    model.forward = compiled(model.forward)
    compiles, specialize = [], compiler.specialize
    monkeypatch.setattr(compiler, "specialize", lambda *xs: compiles.append(1) or specialize(*xs))
    with generated(), recording() as calls:
        found = model.generate(**inputs, **options)
    assert_close((found.sequences, found.logits), (expected.sequences, expected.logits))
    assert len(calls) == 12
    assert len(compiles) <= 3, "the growing cache must not compile each time"
