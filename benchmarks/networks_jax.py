"""The losses of the three networks in examples/, for JAX with `lax.scan`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax, nn

from alphafold import DISTANCES, HEADS, MOST_CYCLES, TOLERANCE
from gnmt import START
from pangu import WEIGHTS
from training import DECAYS, EPSILON

jax.config.update("jax_platforms", "cpu")


def _cross_entropy(logits: Any, labels: Any) -> Any:
    return -jnp.take_along_axis(nn.log_softmax(logits), labels[..., None], -1)[..., 0]


def _norm(x: Any, scale_and_shift: Any = (1, 0)) -> Any:
    return nn.standardize(x, epsilon=1e-5) * scale_and_shift[0] + scale_and_shift[1]


def _lstm(weights: Any, inputs: Any, inside: Any, reverse: bool = False) -> Any:
    from_input, from_state, bias = weights

    def step(state: Any, given: Any) -> Any:
        i, f, g, o = jnp.split(given[0] + state[0] @ from_state, 4, axis=-1)
        c = nn.sigmoid(f) * state[1] + nn.sigmoid(i) * jnp.tanh(g)
        h = nn.sigmoid(o) * jnp.tanh(c) * given[1]
        return (h, c * given[1]), h

    zeros = jnp.zeros((inputs.shape[1], len(from_state)), inputs.dtype)
    given = inputs @ from_input + bias, inside[..., None]
    return lax.scan(step, (zeros, zeros), given, reverse=reverse)[1]


def gnmt(p: Any, source: Any, source_lengths: Any, target: Any, target_lengths: Any) -> Any:
    """Reverse mode needs a static trip count, so each scan runs over the padding too."""

    def layer(name: str) -> Any:
        return p[f"{name}.input"], p[f"{name}.state"], p[f"{name}.bias"]

    read = jnp.arange(len(source))[:, None] < source_lengths
    written = jnp.arange(len(target))[:, None] < target_lengths
    x = p["source"][source]
    both = _lstm(layer("forward"), x, read), _lstm(layer("backward"), x, read, reverse=True)
    x = _lstm(layer("encoder"), jnp.concatenate(both, -1), read)
    values, _ = lax.scan(lambda x, w: (x + _lstm(w, x, read), None), x, layer("encoders"))
    previous = jnp.concatenate([jnp.full_like(target[:1], START), target[:-1]])
    x = _lstm(layer("attender"), p["target"][previous], written)
    hidden = jnp.tanh((x @ p["query"])[:, None] + (values @ p["key"] + p["score.bias"]))
    scores = hidden @ (p["score.gain"] * p["score"] / jnp.linalg.norm(p["score"]))
    context = jnp.einsum("tsb,sbn->tbn", nn.softmax(jnp.where(read, scores, -1e9), 1), values)

    def decode(weights: Any, x: Any) -> Any:
        return _lstm(weights, jnp.concatenate([x, context], -1), written)

    x = decode(layer("decoder"), x)
    x, _ = lax.scan(lambda x, w: (x + decode(w, x), None), x, layer("decoders"))
    return jnp.mean(_cross_entropy(x @ p["output"] + p["output.bias"], target), where=written)


def _evoformer_block(state: Any, p: Any) -> Any:
    def project(part: str, x: Any) -> Any:
        return _norm(x, p[f"{part}.norm"]) @ p[f"{part}.in"]

    def attend(part: str, x: Any, pairs: Any = None) -> Any:
        q, k, v, gate = jnp.moveaxis(project(part, x).reshape(*x.shape[:2], 4, HEADS, -1), 2, 0)
        scores = jnp.einsum("sihc,sjhc->shij", q, k) / q.shape[-1] ** 0.5
        if pairs is not None:
            scores += jnp.einsum("ijc,ch->hij", _norm(pairs), p[f"{part}.bias"])
        mixed = nn.sigmoid(gate) * jnp.einsum("shij,sjhc->sihc", nn.softmax(scores), v)
        return mixed.reshape(x.shape) @ p[f"{part}.out"]

    def multiply(part: str, x: Any, edges: str) -> Any:
        a, b, a_gate, b_gate, gate = jnp.split(project(part, x), 5, axis=-1)
        third = jnp.einsum(edges, a * nn.sigmoid(a_gate), b * nn.sigmoid(b_gate))
        return nn.sigmoid(gate) * (_norm(third) @ p[f"{part}.out"])

    msa, pair = state
    msa += attend("row", msa, pair)
    msa += attend("column", msa.swapaxes(0, 1)).swapaxes(0, 1)
    msa += nn.relu(project("alignment", msa)) @ p["alignment.out"]
    outer = jnp.einsum("sic,sjd->ijcd", *jnp.split(project("outer", msa), 2, axis=-1)) / len(msa)
    pair += outer.reshape(*outer.shape[:2], -1) @ p["outer.out"]
    pair += multiply("outgoing", pair, "ikc,jkc->ijc")
    pair += multiply("incoming", pair, "kic,kjc->ijc")
    pair += attend("starting", pair, pair)
    pair += attend("ending", pair.swapaxes(0, 1), pair.swapaxes(0, 1)).swapaxes(0, 1)
    return (msa, pair + nn.relu(project("pair", pair)) @ p["pair.out"]), None


def alphafold(p: Any, letters: Any, distances: Any) -> Any:
    """JAX cannot reverse a `while`, so recycling is a scan that skips cycles once it converges."""
    stacks = {key.removeprefix("block."): x for key, x in p.items() if "block." in key}
    places = jnp.arange(letters.shape[1])
    offsets = jnp.clip(places[:, None] - places, -DISTANCES, DISTANCES) + DISTANCES
    first = p["left"][letters[0], None] + p["right"][letters[0]] + p["offset"][offsets]
    embedded = p["letter"][letters]

    def cycle(last: Any) -> Any:
        start = embedded, first + last @ p["recycle"]
        pair = _norm(lax.scan(jax.checkpoint(_evoformer_block), start, stacks)[0][1])
        return pair, jnp.sqrt(jnp.mean((pair - last) ** 2)) > TOLERANCE

    def step(state: Any, _: None) -> Any:
        return lax.cond(state[1], cycle, lambda last: (last, False), state[0]), None

    (pair, _), _ = lax.scan(step, (jnp.zeros_like(first), True), length=MOST_CYCLES)
    return jnp.mean(_cross_entropy((pair + pair.swapaxes(0, 1)) @ p["distance"], distances))


def _decoder_layer(x: Any, weights: Any, queries_from: Any = None) -> Any:
    norm1, query, key, value, out, norm2, up, up_bias, down, down_bias = weights
    normed = _norm(x, norm1)
    q = jnp.einsum("btn,nhc->bthc", normed if queries_from is None else queries_from, query)
    k, v = (jnp.einsum("btn,nhc->bthc", normed, w) for w in (key, value))
    x += jnp.einsum("bthc,hcn->btn", nn.dot_product_attention(q, k, v, is_causal=True), out)
    return x + nn.gelu(_norm(x, norm2) @ up + up_bias) @ down + down_bias, None


def pangu(p: Any, words: Any, following: Any) -> Any:
    x = p["word"][words] + p["position"]
    x, _ = lax.scan(_decoder_layer, x, [p[f"layers.{name}"] for name in WEIGHTS])
    queries_from = jnp.broadcast_to(p["next position"], x.shape)
    x, _ = _decoder_layer(x, [p[f"top.{name}"] for name in WEIGHTS], queries_from)
    return jnp.mean(_cross_entropy(_norm(x, p["norm"]) @ p["word"].T, following))


def adam(loss: Callable[..., Any]) -> Callable[..., Any]:
    """The step of examples/training.py. Its parameters and moments are donated."""

    def step(params: Any, moments: Any, count: Any, rate: Any, *batch: Any) -> Any:
        value, slopes = jax.value_and_grad(loss)(params, *batch)
        first, second = DECAYS
        rate = jnp.float32(rate * (1 - second**count) ** 0.5 / (1 - first**count))
        new_params, new_moments = {}, {}
        for name, slope in slopes.items():
            mean = first * moments[name][0] + (1 - first) * slope
            square = second * moments[name][1] + (1 - second) * slope**2
            new_params[name] = params[name] - rate * mean / (jnp.sqrt(square) + EPSILON)
            new_moments[name] = mean, square
        return new_params, new_moments, value

    return jax.jit(step, donate_argnums=(0, 1))
