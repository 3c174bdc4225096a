"""GNMT-v2's architecture at a reduced size, not the trained model. It learns to reverse sentences.

The encoder and the decoder are residual LSTMs. The encoder's first layer is bidirectional, and the
decoder's first layer attends to the encoder, additively. A batch has the axes (position, sentence).
Each loop runs to the batch's longest sentence, so one compile serves every length.
"""

from typing import NamedTuple

import numpy as np

import loopgrad as lg
import training
from loopgrad import nn
from training import matrix, zeros

START, END, FIRST_WORD = 0, 1, 2


class Size(NamedTuple):
    width: int = 128
    layers: int = 4
    vocabulary: int = 64
    length: int = 24
    batch: int = 32


def parameters(size, rng):
    n, residual = size.width, size.layers - 2
    params = {
        "source": matrix(rng, size.vocabulary, n) * size.vocabulary**0.5,
        "target": matrix(rng, size.vocabulary, n) * size.vocabulary**0.5,
        "query": matrix(rng, n, n),
        "key": matrix(rng, n, n),
        "score": matrix(rng, n, 1)[:, 0],
        "score.bias": zeros(n),
        "score.gain": zeros(1) + 1,
        "output": matrix(rng, n, size.vocabulary),
        "output.bias": zeros(size.vocabulary),
    }
    for name, stack, inputs in (
        ("forward", (), n),
        ("backward", (), n),
        ("encoder", (), 2 * n),
        ("encoders", (residual,), n),
        ("attender", (), n),
        ("decoder", (), 2 * n),
        ("decoders", (residual,), 2 * n),
    ):
        params[f"{name}.input"] = matrix(rng, *stack, inputs, 4 * n)
        params[f"{name}.state"] = matrix(rng, *stack, n, 4 * n)
        params[f"{name}.bias"] = zeros(*stack, 4 * n)
    return params


def layer(params, name):
    return params[f"{name}.input"], params[f"{name}.state"], params[f"{name}.bias"]


def cell(weights, x, h, c):
    from_input, from_state, bias = weights
    i, f, g, o = np.split(x @ from_input + h @ from_state + bias, 4, axis=-1)
    c = nn.sigmoid(f) * c + nn.sigmoid(i) * np.tanh(g)
    return nn.sigmoid(o) * np.tanh(c), c


def lstm(weights, inputs, lengths, backward=False):
    outputs = np.zeros((*inputs.shape[:2], len(weights[1])), inputs.dtype)
    h, c = np.zeros_like(outputs[0]), np.zeros_like(outputs[0])
    positions = range(lengths.max())
    for t in reversed(positions) if backward else positions:
        h, c = cell(weights, inputs[t], h, c)
        inside = (t < lengths)[:, None]
        h, c = h * inside, c * inside
        outputs[t] = h
    return outputs


def join(*parts):
    return np.concatenate(parts, axis=-1)


def encode(params, source, lengths):
    """What attention reads: its keys, its values, and which of them are inside a sentence."""
    x = params["source"][source]
    forward = lstm(layer(params, "forward"), x, lengths)
    backward = lstm(layer(params, "backward"), x, lengths, backward=True)
    x = lstm(layer(params, "encoder"), join(forward, backward), lengths)
    for weights in zip(*layer(params, "encoders"), strict=True):
        x = x + lstm(weights, x, lengths)
    inside = np.arange(len(source))[:, None] < lengths
    return x @ params["key"] + params["score.bias"], x, inside


def attend(params, memory, h):
    keys, values, inside = memory
    direction = params["score.gain"] * params["score"] / np.linalg.norm(params["score"])
    scores = np.tanh(keys + h @ params["query"]) @ direction
    return np.einsum("sb,sbn->bn", nn.softmax(np.where(inside, scores, -1e9), axis=0), values)


def loss(params, source, source_lengths, target, target_lengths):
    """The mean cross-entropy of each word of the target, given the ones before it."""
    memory = encode(params, source, source_lengths)
    previous = np.concatenate([np.full_like(target[:1], START), target[:-1]])
    x = lstm(layer(params, "attender"), params["target"][previous], target_lengths)
    context = np.zeros_like(x)
    for t in range(target_lengths.max()):
        context[t] = attend(params, memory, x[t])
    x = lstm(layer(params, "decoder"), join(x, context), target_lengths)
    for weights in zip(*layer(params, "decoders"), strict=True):
        x = x + lstm(weights, join(x, context), target_lengths)
    errors = training.cross_entropy(x @ params["output"] + params["output.bias"], target)
    return np.mean(errors, where=np.arange(len(target))[:, None] < target_lengths)


def translate(params, source, lengths):
    """Greedy decoding, until every sentence has ended. Gives the words, and the steps."""
    memory = encode(params, source, lengths)
    residual = layer(params, "decoders")
    h = np.zeros((2 + len(residual[0]), *memory[1].shape[1:]), memory[1].dtype)
    c, words = np.zeros_like(h), np.full_like(source, END)
    word, t = np.full_like(source[0], START), 0
    while t < len(words) and np.any(word != END):
        h[0], c[0] = cell(layer(params, "attender"), params["target"][word], h[0], c[0])
        context = attend(params, memory, h[0])
        h[1], c[1] = cell(layer(params, "decoder"), join(h[0], context), h[1], c[1])
        x = h[1].copy()
        for k, weights in enumerate(zip(*residual, strict=True), 2):
            h[k], c[k] = cell(weights, join(x, context), h[k], c[k])
            x = x + h[k]
        best = np.argmax(x @ params["output"] + params["output.bias"], axis=-1)
        word = np.where(word == END, END, best)
        words[t] = word
        t += 1
    return words, t


def batch(size, rng):
    """Sentences of random lengths, and the same backwards. Each ends with END."""
    lengths = rng.integers(size.length // 2, size.length, size.batch)
    left = lengths - 1 - np.arange(size.length)[:, None]
    source = np.where(left >= 0, rng.integers(FIRST_WORD, size.vocabulary, left.shape), END)
    target = np.where(left >= 0, np.take_along_axis(source, np.maximum(left, 0), axis=0), END)
    return source, lengths + 1, target, lengths + 1


def train(size, steps, target="cpu", rate=3e-3):
    rng = np.random.default_rng(0)
    batches = (batch(size, rng) for _ in range(steps))
    return training.fit(training.adam(loss, target=target), parameters(size, rng), batches, rate)


if __name__ == "__main__":
    size, steps, target = training.options(__doc__, Size(), steps=600)
    params, losses = train(size, steps, target)
    training.report(losses)
    source, lengths, *_ = batch(size, np.random.default_rng(1))
    words, _ = lg.jit(translate, target=target)(params, source, lengths)
    print(source[: lengths[0], 0], "becomes", words[: lengths[0], 0], sep="\n")
