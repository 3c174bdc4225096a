"""Public models with their pretrained weights, each with one typical input."""

from __future__ import annotations

from typing import Any

import torch
import transformers

MODELS = {
    "resnet": ("microsoft/resnet-50", "AutoModelForImageClassification"),
    "distilgpt2": ("distilbert/distilgpt2", "AutoModelForCausalLM"),
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "AutoModel"),
    "vit": ("google/vit-base-patch16-224", "AutoModelForImageClassification"),
    "t5": ("google-t5/t5-small", "AutoModelForSeq2SeqLM"),
}
RELATIVES = {
    "gpt2": ("openai-community/gpt2", "AutoModelForCausalLM"),
    "bert": ("google-bert/bert-base-uncased", "AutoModel"),
    "flan-t5": ("google/flan-t5-small", "AutoModelForSeq2SeqLM"),
    "dinov2": ("facebook/dinov2-small", "AutoModel"),
}
"""Held-out models of the same families. No default of the compiler was adjusted to them."""

_TOKENS, _DECODED = 128, 32
_TEXT = (
    "A compiler turns a model's operators into loops, and then tunes the loops for a chip. " * 16
)


class Plain(torch.nn.Module):
    """Wraps a model so that it takes tensors by position, and returns only its first output."""

    def __init__(self, model: torch.nn.Module, names: list[str], options: dict[str, Any]) -> None:
        super().__init__()
        self.model, self.names, self.options = model, names, options

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.names, inputs, strict=True)), **self.options)[0]


def load(name: str) -> tuple[torch.nn.Module, tuple[torch.Tensor, ...]]:
    repository, kind = (MODELS | RELATIVES)[name]
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = getattr(transformers, kind).from_pretrained(repository)
    for weight in model.parameters():
        # In the mapped file the weights can be misaligned, which slows eager PyTorch down.
        weight.data = weight.data.clone()
    if model.main_input_name == "pixel_values":
        torch.manual_seed(0)
        inputs = {"pixel_values": torch.randn(1, 3, 224, 224)}
    else:
        tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
        ids = tokenizer(_TEXT, return_tensors="pt").input_ids[:, :_TOKENS].clone()
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        if "Seq2Seq" in kind:
            inputs["decoder_input_ids"] = ids[:, :_DECODED].clone()
    options = {"use_cache": False} if kind.endswith("LM") else {}
    return Plain(model, list(inputs), options).eval(), tuple(inputs.values())


def minilm() -> tuple[torch.nn.Module, tuple[torch.Tensor, ...]]:
    """For `loopgrad port benchmarks/pretrained_models.py:minilm`."""
    return load("minilm")
