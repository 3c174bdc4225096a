"""The key under which a kernel's plans are stored."""

import numpy as np

from helpers.tuning_cases import arrays, product, stencil, task, uses


def test_equal_kernels_share_a_key():
    def twice(a, b, c):
        return (a[:40] @ b, a[21:] @ c, np.exp(a[:40]) @ b)

    found = uses(twice, *arrays((61, 83), (83, 97), (83, 97)))
    assert [use.calls for use in found if use.key.startswith("40x97x83-")] == [3]


def test_keys_tell_kernels_apart():
    a, b = arrays((64, 64), (64, 64))
    keys = {
        task(product, a, b).key,
        task(product, a.astype(float), b.astype(float)).key,
        task(lambda a, b: a @ b.T, a, b).key,
        task(lambda a, b: np.max(a[:, :, None] * b, axis=1), a, b).key,
    }
    assert len(keys) == 4


def test_keys_do_not_change():
    """Stores hold them."""
    assert task().key == "61x97x83-018aa6a61bb1"
    assert task(stencil, *arrays((130, 75))).key == "128x73-a148167d6049"
