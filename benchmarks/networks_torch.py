"""The losses of the three networks in examples/, from PyTorch's own layers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from alphafold import DISTANCES, HEADS, MOST_CYCLES, TOLERANCE
from gnmt import START
from pangu import WEIGHTS

Params = dict[str, torch.Tensor]


def lstm(params: Any, inputs: Any) -> Any:
    """The LSTM of programs.py, written step by step so that `torch.compile` traces it."""
    recurrent, projection, bias = params.values()
    h = c = inputs.new_zeros(inputs.shape[1], len(recurrent))
    loss = 0.0
    for x in inputs:
        i, f, g, o = (x @ projection + h @ recurrent + bias).chunk(4, 1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        loss = loss + (h * h).sum()
    return loss


def _fused_lstm(x: Any, from_input: Any, from_state: Any, bias: Any) -> Any:
    """Without packed sequences PyTorch uses oneDNN's kernel, which is faster."""
    state = [x.new_zeros(1, x.shape[1], len(from_state))] * 2
    weights = [from_input.T.contiguous(), from_state.T.contiguous(), bias, torch.zeros_like(bias)]
    return torch.lstm(x, state, weights, True, 1, 0.0, True, False, False)[0]


def gnmt(p: Params, source: Any, source_lengths: Any, target: Any, target_lengths: Any) -> Any:
    def lstm(name: str, x: Any, k: Any = ...) -> Any:
        return _fused_lstm(x, *(p[f"{name}.{part}"][k] for part in ("input", "state", "bias")))

    source, target = source[: source_lengths.max()], target[: target_lengths.max()]
    left = source_lengths - 1 - torch.arange(len(source))[:, None]
    x = functional.embedding(source, p["source"])
    mirror = left.clamp(min=0)[..., None].expand(x.shape)
    both = lstm("forward", x), lstm("backward", x.gather(0, mirror)).gather(0, mirror)
    values = lstm("encoder", torch.cat(both, -1))
    for k in range(len(p["encoders.bias"])):
        values = values + lstm("encoders", values, k)
    previous = functional.pad(target[:-1], (0, 0, 1, 0), value=START)
    x = lstm("attender", functional.embedding(previous, p["target"]))
    hidden = torch.tanh((x @ p["query"])[:, None] + (values @ p["key"] + p["score.bias"]))
    scores = hidden @ (p["score.gain"] * functional.normalize(p["score"], dim=0))
    shares = scores.masked_fill(left < 0, -torch.inf).softmax(1)
    context = torch.einsum("tsb,sbn->tbn", shares, values)
    x = lstm("decoder", torch.cat([x, context], -1))
    for k in range(len(p["decoders.bias"])):
        x = x + lstm("decoders", torch.cat([x, context], -1), k)
    labels = target.masked_fill(torch.arange(len(target))[:, None] >= target_lengths, -100)
    logits = x @ p["output"] + p["output.bias"]
    return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


def _norm(x: Any, scale_and_shift: Any = ()) -> Any:
    return functional.layer_norm(x, x.shape[-1:], *scale_and_shift)


def _evoformer_block(p: Params, msa: Any, pair: Any) -> Any:
    def project(part: str, x: Any) -> Any:
        return _norm(x, p[f"{part}.norm"]) @ p[f"{part}.in"]

    def attend(part: str, x: Any, pairs: Any = None) -> Any:
        q, k, v, gate = project(part, x).unflatten(-1, (4, HEADS, -1)).permute(2, 0, 3, 1, 4)
        bias = None if pairs is None else (_norm(pairs) @ p[f"{part}.bias"]).permute(2, 0, 1)
        mixed = gate.sigmoid() * functional.scaled_dot_product_attention(q, k, v, bias)
        return mixed.transpose(1, 2).flatten(2) @ p[f"{part}.out"]

    def multiply(part: str, x: Any) -> Any:
        a, b, a_gate, b_gate, gate = project(part, x).chunk(5, -1)
        a, b = (a * a_gate.sigmoid()).permute(2, 0, 1), (b * b_gate.sigmoid()).permute(2, 0, 1)
        third = a @ b.mT if part == "outgoing" else a.mT @ b
        return gate.sigmoid() * (_norm(third.permute(1, 2, 0)) @ p[f"{part}.out"])

    msa = msa + attend("row", msa, pair)
    msa = msa + attend("column", msa.transpose(0, 1)).transpose(0, 1)
    msa = msa + project("alignment", msa).relu() @ p["alignment.out"]
    outer = torch.einsum("sic,sjd->ijcd", *project("outer", msa).chunk(2, -1))
    pair = pair + (outer / len(msa)).flatten(2) @ p["outer.out"]
    pair = pair + multiply("outgoing", pair)
    pair = pair + multiply("incoming", pair)
    pair = pair + attend("starting", pair, pair)
    pair = pair + attend("ending", pair.transpose(0, 1), pair.transpose(0, 1)).transpose(0, 1)
    return msa, pair + project("pair", pair).relu() @ p["pair.out"]


def alphafold(p: Params, letters: Any, distances: Any) -> Any:
    stacks = {key.removeprefix("block."): x.unbind() for key, x in p.items() if "block." in key}
    places = torch.arange(letters.shape[1])
    offsets = (places[:, None] - places).clamp(-DISTANCES, DISTANCES) + DISTANCES
    first = p["left"][letters[0]][:, None] + p["right"][letters[0]] + p["offset"][offsets]
    last = torch.zeros_like(first)
    for _ in range(MOST_CYCLES):
        msa, pair = p["letter"][letters], first + last @ p["recycle"]
        for weights in zip(*stacks.values(), strict=True):
            msa, pair = _evoformer_block(dict(zip(stacks, weights, strict=True)), msa, pair)
        before, last = last, _norm(pair)
        if functional.mse_loss(last, before).sqrt() <= TOLERANCE:
            break
    logits = (last + last.transpose(0, 1)) @ p["distance"]
    return functional.cross_entropy(logits.flatten(0, 1), distances.flatten())


def _decoder_layer(weights: Any, x: Any, queries_from: Any = None) -> Any:
    norm1, query, key, value, out, norm2, up, up_bias, down, down_bias = weights

    def heads(source: Any, w: Any) -> Any:
        return (source @ w.flatten(1)).unflatten(-1, w.shape[1:]).transpose(1, 2)

    normed = _norm(x, norm1)
    q = heads(normed if queries_from is None else queries_from.expand(x.shape), query)
    mixed = functional.scaled_dot_product_attention(
        q, heads(normed, key), heads(normed, value), is_causal=True
    )
    x = x + mixed.transpose(1, 2).flatten(2) @ out.flatten(0, 1)
    hidden = functional.gelu(functional.linear(_norm(x, norm2), up.T, up_bias), approximate="tanh")
    return x + functional.linear(hidden, down.T, down_bias)


def pangu(p: Params, words: Any, following: Any) -> Any:
    x = functional.embedding(words, p["word"]) + p["position"]
    for weights in zip(*(p[f"layers.{name}"].unbind() for name in WEIGHTS), strict=True):
        x = _decoder_layer(weights, x)
    x = _decoder_layer([p[f"top.{name}"] for name in WEIGHTS], x, p["next position"])
    logits = functional.linear(_norm(x, p["norm"]), p["word"])
    return functional.cross_entropy(logits.flatten(0, 1), following.flatten())


def value_and_grad(loss: Callable[..., Any], params: Any, *batch: Any) -> tuple[Any, Any]:
    """The loss and its gradient. Arguments and results are NumPy arrays."""
    leaves = {name: torch.tensor(x, requires_grad=True) for name, x in params.items()}
    value = loss(leaves, *map(torch.tensor, batch))
    value.backward()
    return value.detach().numpy(), {name: x.grad.numpy() for name, x in leaves.items()}
