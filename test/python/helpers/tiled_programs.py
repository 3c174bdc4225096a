"""Attention and all-pairs programs, written in the many ways that people write them."""

import math

import numpy as np
from scipy import special

import loopgrad as lg


def softmax(s):
    e = np.exp(s - s.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def scores(q, k):
    return q @ k.swapaxes(-1, -2) / math.sqrt(q.shape[-1])


def triangle(q, k, v):
    n = q.shape[-2]
    return softmax(np.where(np.tril(np.ones((n, n), bool)), scores(q, k), -np.inf)) @ v


def compared_positions(q, k, v):
    i = np.arange(q.shape[-2])
    s = np.where(i[:, None] >= i, np.einsum("hid,hjd->hij", q, k), -1e9)
    return np.einsum("hij,hjd->hid", special.softmax(s, axis=-1), v)


def added_infinities(q, k, v):
    n = q.shape[-2]
    return lg.nn.softmax(scores(q, k) + np.triu(np.full((n, n), -np.inf, q.dtype), 1)) @ v


def added_penalty(q, k, v):
    mask = (1 - np.tri(q.shape[-2], dtype=q.dtype)) * -1e10
    return np.hstack([softmax(scores(q[h], k[h]) + mask) @ v[h] for h in range(2)])


def assigned(q, k, v):
    s = scores(q[0], k[0])
    s[np.triu(np.ones(s.shape), 1) == 1] = -np.inf
    s -= s.max(axis=1)[:, None]
    np.exp(s, out=s)
    return s @ v[0] / s.sum(axis=1)[:, None]


def sliding_window(q, k, v):
    gap = np.arange(q.shape[-2])[:, None] - np.arange(k.shape[-2])
    s = 5 * np.tanh(scores(q, k) / 5) - 0.125 * gap.astype(q.dtype)
    return softmax(np.where((gap >= 0) & (gap < 7), s, -np.inf)) @ v


def linear_attention(q, k, v):
    return np.tril(q @ k.swapaxes(-1, -2)) @ v


def merged_heads(q, k, v):
    n = q.shape[-2]
    s = scores(q, k).reshape(2, -1, n, n)
    return softmax(np.where(np.tri(n) > 0, s, -np.inf)).reshape(-1, n, n) @ v


def unmasked(q, k, v):
    q, k, v = (x.transpose(1, 0, 2) for x in (q, k, v))
    s = np.einsum("qhd,khd->qkh", q, k)
    return np.einsum("qkh,khd->qhd", np.exp(s - special.logsumexp(s, 1, keepdims=True)), v)


def given_mask(q, k, v, mask):
    s = scores(q, k)
    return softmax(np.where(mask, s, -np.inf) if mask.dtype == bool else s + mask) @ v


MASKED = [
    *(triangle, compared_positions, added_infinities, added_penalty),
    *(assigned, sliding_window, linear_attention, merged_heads),
]


def forces(x, y, w):
    d = x[:, None] - x
    r = np.linalg.norm(d, axis=-1)
    np.fill_diagonal(r, np.inf)
    return (d * (w / r**3)[..., None]).sum(1)


def components(x, y, w):
    dx, dy = x[:, 0:1].T - x[:, 0:1], x[:, 1:2].T - x[:, 1:2]
    inverse = (dx**2 + dy**2 + 0.1) ** -0.5
    energy = np.sum(np.triu(w[:, None] * w * inverse, 1))
    return np.stack([(dx * inverse**3) @ w, (dy * inverse**3) @ w], 1) * energy


def vortices(x, y, w):
    d = x[:, None, :] - x[None, :, :]
    s = w / (d[..., 0] ** 2 + d[..., 1] ** 2 + 0.1)
    return np.concatenate([-(s * d[..., 1]).sum(1), (s * d[..., 0]).sum(1)])


def filaments(x, y, w):
    d = x[:, None] - x
    r = (d * d).sum(-1)
    r[np.diag_indices(len(x))] = 1
    return (np.cross(x * w[:, None], d) / r[..., None]).sum(1)


def discrepancy(x, y, w):
    def kernel(a, b):
        return np.exp(-((a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * a @ b.T))

    return kernel(x, x).mean() + kernel(y, y).mean() - 2 * kernel(x, y).mean() + w[0]


def chamfer(x, y, w):
    d = ((x[:, None] - y) ** 2).sum(-1)
    return d.min(1) @ w + d.min(0).mean()


def density(x, y, w):
    return special.logsumexp(w[:, None] - ((x[:, None] - y) ** 2).sum(-1), axis=0)


def sinkhorn(x, y, w):
    cost, g = ((x[:, None] - y) ** 2).sum(-1), np.zeros(len(y), x.dtype)
    for _ in range(5):
        f = w - special.logsumexp(g - cost, axis=1)
        g = -special.logsumexp(f[:, None] - cost, axis=0)
    return (np.exp(f[:, None] + g - cost) * cost).sum()


def leapfrog(x, y, w):
    v = np.zeros_like(x)
    for _ in range(6):
        d = x[:, None] - x
        v -= 0.01 * np.einsum("ijc,ij,j->ic", d, ((d * d).sum(-1) + 0.1) ** -1.5, w)
        x = x + 0.1 * v
    return x


PAIRS = [forces, components, vortices, filaments, discrepancy, chamfer, density, sinkhorn, leapfrog]
