"""AlphaFold2's control flow at a reduced size, not the trained model. It learns made-up contacts.

A loop of Evoformer blocks updates an alignment, with the axes (sequence, residue, channel), and the
pairs of its residues. Recycling runs that loop again until the pairs stop changing. The gradient
goes through every cycle, under a memory budget. There is no structure module.
"""

from typing import NamedTuple

import numpy as np

import training
from loopgrad import nn
from training import matrix, zeros

LETTERS, HEADS, OUTER_WIDTH, DISTANCES = 8, 4, 8, 8
TOLERANCE, MOST_CYCLES = 0.25, 4


class Size(NamedTuple):
    width: int = 32
    layers: int = 4
    residues: int = 32
    sequences: int = 16
    memory: str = "64MiB"


def parameters(size, rng):
    n = size.width
    params = {
        "letter": matrix(rng, LETTERS, n),
        "left": matrix(rng, LETTERS, n),
        "right": matrix(rng, LETTERS, n),
        "offset": matrix(rng, 2 * DISTANCES + 1, n),
        "recycle": 0.1 * matrix(rng, n, n),
        "distance": matrix(rng, n, DISTANCES),
    }
    attention = {"in": (n, 4 * n), "out": (n, n)}
    biased = {**attention, "bias": (n, HEADS)}
    triangle = {"in": (n, 5 * n), "out": (n, n)}
    transition = {"in": (n, 4 * n), "out": (4 * n, n)}
    for part, shapes in {
        "row": biased,
        "column": attention,
        "alignment": transition,
        "outer": {"in": (n, 2 * OUTER_WIDTH), "out": (OUTER_WIDTH**2, n)},
        "outgoing": triangle,
        "incoming": triangle,
        "starting": biased,
        "ending": biased,
        "pair": transition,
    }.items():
        params[f"block.{part}.norm"] = zeros(size.layers, 2, n) + np.float32([[1], [0]])
        for name, shape in shapes.items():
            scale = 0.2 if name == "out" else 1
            params[f"block.{part}.{name}"] = scale * matrix(rng, size.layers, *shape)
    return params


def attention(w, x, pair=None):
    """Gated attention along the second axis. The pair representation biases its scores."""
    x = nn.layer_norm(x, *w["norm"])
    heads = (x @ w["in"]).reshape(*x.shape[:2], 4, HEADS, -1)
    q, k, v, gate = (heads[:, :, part] for part in range(4))
    scores = np.einsum("sihc,sjhc->shij", q, k) / q.shape[-1] ** 0.5
    if pair is not None:
        scores = scores + np.einsum("ijc,ch->hij", nn.layer_norm(pair), w["bias"])
    mixed = nn.sigmoid(gate) * np.einsum("shij,sjhc->sihc", nn.softmax(scores), v)
    return mixed.reshape(x.shape) @ w["out"]


def transition(w, x):
    return nn.relu(nn.layer_norm(x, *w["norm"]) @ w["in"]) @ w["out"]


def outer_product_mean(w, alignment):
    a, b = np.split(nn.layer_norm(alignment, *w["norm"]) @ w["in"], 2, axis=-1)
    outer = np.einsum("sic,sjd->ijcd", a, b) / len(alignment)
    return outer.reshape(*outer.shape[:2], -1) @ w["out"]


def triangle_update(w, pair, edges):
    a, b, a_gate, b_gate, gate = np.split(nn.layer_norm(pair, *w["norm"]) @ w["in"], 5, axis=-1)
    third = np.einsum(edges, a * nn.sigmoid(a_gate), b * nn.sigmoid(b_gate))
    return nn.sigmoid(gate) * (nn.layer_norm(third) @ w["out"])


def transposed(x):
    return np.swapaxes(x, 0, 1)


def evoformer_block(params, k, alignment, pair):
    def w(part):
        prefix = f"block.{part}."
        return {key.removeprefix(prefix): x[k] for key, x in params.items() if prefix in key}

    alignment = alignment + attention(w("row"), alignment, pair)
    alignment = alignment + transposed(attention(w("column"), transposed(alignment)))
    alignment = alignment + transition(w("alignment"), alignment)
    pair = pair + outer_product_mean(w("outer"), alignment)
    pair = pair + triangle_update(w("outgoing"), pair, "ikc,jkc->ijc")
    pair = pair + triangle_update(w("incoming"), pair, "kic,kjc->ijc")
    pair = pair + attention(w("starting"), pair, pair)
    pair = pair + transposed(attention(w("ending"), transposed(pair), transposed(pair)))
    return alignment, pair + transition(w("pair"), pair)


def fold(params, letters):
    """The pair representation once recycling has converged, and the number of cycles."""
    places = np.arange(letters.shape[1])
    offsets = np.clip(places[:, None] - places, -DISTANCES, DISTANCES) + DISTANCES
    first = params["left"][letters[0], None] + params["right"][letters[0]]
    first = first + params["offset"][offsets]
    embedded, last = params["letter"][letters], np.zeros_like(first)
    cycles, change = 0, np.inf
    while change > TOLERANCE and cycles < MOST_CYCLES:
        alignment, pair = embedded, first + last @ params["recycle"]
        for k in range(len(params["block.row.in"])):
            alignment, pair = evoformer_block(params, k, alignment, pair)
        pair = nn.layer_norm(pair)
        last, change = pair, np.sqrt(np.mean((pair - last) ** 2))
        cycles += 1
    return last, cycles


def loss(params, letters, distances):
    pair, _ = fold(params, letters)
    return np.mean(
        training.cross_entropy((pair + transposed(pair)) @ params["distance"], distances)
    )


def batch(size, rng):
    """A sequence with its mutants, and the distances of its residues. Equal letters touch."""
    sequence, shape = rng.integers(LETTERS, size=size.residues), (size.sequences, size.residues)
    letters = np.where(rng.random(shape) < 0.2, rng.integers(LETTERS, size=shape), sequence)
    letters[0], places = sequence, np.arange(size.residues)
    apart = np.minimum(abs(places[:, None] - places), DISTANCES - 1)
    return letters, np.where(sequence[:, None] == sequence, np.minimum(apart, 1), apart)


def train(size, steps, target="cpu", rate=1e-2):
    rng = np.random.default_rng(0)
    step, batches = (
        training.adam(loss, size.memory, target),
        (batch(size, rng) for _ in range(steps)),
    )
    return training.fit(step, parameters(size, rng), batches, rate)


if __name__ == "__main__":
    size, steps, target = training.options(__doc__, Size(), steps=100)
    params, losses = train(size, steps, target)
    training.report(losses)
    letters, _ = batch(size, np.random.default_rng(1))
    print(f"A new sequence takes {fold(params, letters)[1]} cycles.")
