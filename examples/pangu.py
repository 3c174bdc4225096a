"""A decoder like PanGu-alpha's at a reduced size, not the trained model. It learns to count.

Its layers are one loop over stacked weights, so their number does not change the code. The query
layer on top takes its queries from the embedding of the next position, and not from its input.
"""

from typing import NamedTuple

import numpy as np

import training
from loopgrad import nn
from training import matrix, zeros

WEIGHTS = "norm1", "query", "key", "value", "out", "norm2", "up", "up.bias", "down", "down.bias"


class Size(NamedTuple):
    width: int = 128
    layers: int = 4
    heads: int = 4
    vocabulary: int = 256
    length: int = 64
    batch: int = 8


def parameters(size, rng):
    n, head = size.width, (size.heads, size.width // size.heads)
    norm = np.float32([[1], [0]])
    params = {
        "word": matrix(rng, n, size.vocabulary).T.copy(),
        "position": matrix(rng, n, size.length).T.copy(),
        "next position": matrix(rng, n, size.length).T.copy(),
        "norm": zeros(2, n) + norm,
    }
    for part, stack in (("layers", (size.layers - 1,)), ("top", ())):
        weights = (
            zeros(*stack, 2, n) + norm,
            *(matrix(rng, *stack, n, n).reshape(*stack, n, *head) for _ in range(3)),
            matrix(rng, *stack, n, n).reshape(*stack, *head, n) / size.layers,
            zeros(*stack, 2, n) + norm,
            matrix(rng, *stack, n, 4 * n),
            zeros(*stack, 4 * n),
            matrix(rng, *stack, 4 * n, n) / size.layers,
            zeros(*stack, n),
        )
        params |= {f"{part}.{name}": x for name, x in zip(WEIGHTS, weights, strict=True)}
    return params


def layer(weights, x, queries_from=None):
    norm1, query, key, value, out, norm2, up, up_bias, down, down_bias = weights
    normed, places = nn.layer_norm(x, *norm1), np.arange(x.shape[1])
    q = np.einsum("btn,nhc->bthc", normed if queries_from is None else queries_from, query)
    k, v = np.einsum("btn,nhc->bthc", normed, key), np.einsum("btn,nhc->bthc", normed, value)
    scores = np.einsum("bthc,bshc->bhts", q, k) / q.shape[-1] ** 0.5
    shares = nn.softmax(np.where(places[:, None] >= places, scores, -np.inf))
    x = x + np.einsum("bthc,hcn->btn", np.einsum("bhts,bshc->bthc", shares, v), out)
    return x + nn.gelu(nn.layer_norm(x, *norm2) @ up + up_bias, "tanh") @ down + down_bias


def logits(params, words):
    x = params["word"][words] + params["position"]
    for weights in zip(*(params[f"layers.{name}"] for name in WEIGHTS), strict=True):
        x = layer(weights, x)
    queries_from = np.broadcast_to(params["next position"], x.shape)
    x = layer([params[f"top.{name}"] for name in WEIGHTS], x, queries_from)
    return nn.layer_norm(x, *params["norm"]) @ params["word"].T


def loss(params, words, following):
    return np.mean(training.cross_entropy(logits(params, words), following))


def batch(size, rng):
    """Sequences that count from any word in steps of 1, 2 or 3, and the word after each word."""
    start, step = rng.integers(size.vocabulary, size=size.batch), rng.integers(1, 4, size.batch)
    words = (start[:, None] + step[:, None] * np.arange(size.length + 1)) % size.vocabulary
    return words[:, :-1].copy(), words[:, 1:].copy()


def train(size, steps, target="cpu", rate=3e-3):
    rng = np.random.default_rng(0)
    batches = (batch(size, rng) for _ in range(steps))
    return training.fit(training.adam(loss, target=target), parameters(size, rng), batches, rate)


if __name__ == "__main__":
    training.report(train(*training.options(__doc__, Size(), steps=400))[1])
