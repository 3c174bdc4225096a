import numpy as np
import pytest

from helpers.complex_cases import check_expressions, complex_normal
from helpers.numpy_cases import check_refused
from helpers.oracle import check, normal

ARGUMENTS = {
    "z": complex_normal(3, 4),
    "v": complex_normal(4, seed=1),
    "h": complex_normal(4, seed=2, dtype=np.complex64),
    "w": complex_normal(134) / 4,
    "x": normal(4),
    "f": normal(4, seed=1).astype(np.float32),
    "n": np.array([2, 0, 3, 1]),
    "c": 0.3 - 0.8j,
    "s": np.complex64(1.5 + 0.25j),
    "t": 0.7,
}
QUICK = {
    "promotion": """
        z * v + x; h * 1j; h * c; f * 1j; f + c; h + x; h * t; n * 1j; n * h; s * f; s * c; s + t
        (x > 0) * 1j; 2 * c; c / t; np.float64(2) * c * h; c * x[0] * h; np.exp(c); -c; abs(c)
        abs(s); np.add(f, f, dtype=complex); np.result_type(h, t).itemsize; z.nbytes
    """,
    "parts": """
        z.real; z.imag; x.imag; np.real(c); np.imag(v); c.real; c.imag; t.imag; z.conj(); s.conj()
        c.conjugate(); np.conj(x); np.angle(v); np.angle(x); np.angle(c, deg=True)
        np.iscomplexobj(z); np.isrealobj(x); np.iscomplex(v); np.isreal(x + 0j)
        isinstance(c, complex); isinstance(s, complex); bool(c); v[0].item(); v[:2].tolist()
    """,
}
SLOW = {
    "conversion": """
        x.astype(complex); z.astype(np.complex64); n.astype("complex64"); z.astype(bool)
        np.array([c, t, 1]); np.array([[1, 1j], [t, s]]); np.asarray(x, complex); np.array([v, x])
        np.complex64(t); np.complex128(h); np.complex128(s); complex(t, x[0]); complex(s)
        complex(c, c); v.view(float); x.view(complex); z.T.copy().view(np.float64)
    """,
    "creation": """
        np.zeros(3, complex); np.ones((2, 2), dtype=np.complex64); np.eye(2, dtype=complex)
        np.full(2, c); np.full(2, t, complex); np.zeros_like(h); np.ones_like(z, float)
        np.full_like(v, 2); np.full_like(x, c, complex); np.ones_like(x, dtype=complex)
        np.linspace(0, c, 5); np.arange(3, dtype=complex); np.diag(v); np.diag(z, 1); np.tril(z)
        np.meshgrid(v, x); np.broadcast_arrays(z, x)
    """,
    "shapes": """
        z.T; z.reshape(2, -1); z.T.ravel(); z.flatten(); np.flip(z, 0); z[None].squeeze(); z.mT
        np.moveaxis(z, 0, 1); np.stack([v, x]); np.concatenate([z, h[None]]); np.hstack([v, c])
        np.tile(v, 2); np.repeat(v, 2); np.roll(z, 1, 1); np.pad(v, 1, constant_values=c)
        np.pad(v, 2, "wrap"); np.append(x, c); np.split(v, 2); np.block([[z], [z.real]])
        np.broadcast_to(v, (2, 4)); np.atleast_2d(v); np.delete(v, 1); np.r_[v, t]; z.flat[5]
    """,
    "selection": """
        z[1]; z[1, 2]; z[:, n]; z[z.real > 0]; v[::-2]; np.take(v, n); np.where(x > 0, v, 0)
        np.where(x > 0, f, 1j); np.select([x > 0], [v], c); np.nonzero(v * n); v == x; v != c; v < x
        np.isclose(v, h); np.allclose(v, v); np.array_equal(v, v); np.logical_and(v * n, x)
        np.round(v, 1); np.clip(v, 0, 1); np.nan_to_num(v / n).real.clip(-9, 9); [c, t, s][n[0]]
    """,
    "products": """
        z @ v; z @ x; x @ z.T; z @ z.conj().T; np.dot(v, h); np.vdot(v, h); np.vdot(x, v); v.dot(x)
        np.inner(z, z); np.outer(v, x); np.kron(z, v); np.tensordot(z, z); np.vecdot(z, v)
        np.einsum("ij,kj->ik", z, z); np.einsum("ij,j,k,k", z, v, x, h); np.einsum("ij->j", z)
        np.einsum("i,i,i,i->", x, x, x, v); np.convolve(v, h); np.correlate(v, h[:2], "same")
        np.cross(v[:3], x[1:]); np.trace(z); np.linalg.multi_dot([z, z.T, z]); np.polyval(x, v)
    """,
    "large_products": """
        np.outer(w, w * t) @ w; w @ np.outer(w, w.real); np.dot(np.outer(w.imag, w.real), w)
        w[::2] * w[1::2]; np.exp(w); w.astype(np.complex64) * 2; np.vdot(w, w); w[::-1] - w
    """,
    "sizes": """
        abs(z) ** 2; np.abs(h) ** 2.0; abs(c) ** 2; abs(s) ** 2; abs(v) > 1; abs(c) <= 1
        abs(complex(3 * t / t, 4)) < 5; abs(complex(3 * t / t, 4)) <= 5; abs(v * 1e200) > 2
        abs(z).T ** 2; abs(z) ** 3
    """,
    "reductions": """
        z.sum(); np.sum(z, 0, initial=1); h.mean(); z.mean(1, keepdims=True); z.prod(0); np.prod(v)
        np.sum(x, dtype=complex); z.cumsum(1); np.cumprod(z, 1); z.var(); np.std(z, 0, ddof=1)
        z.max(); np.min(z, 1, keepdims=True); z.argmax(); np.argmin(z, 0); np.any(v * n); v.all()
        np.average(v, weights=n); np.nansum(v * n / n); np.multiply.reduce(z); np.add.accumulate(z)
        np.subtract.outer(v, x); np.count_nonzero(v * n); np.diff(v, prepend=0); np.gradient(v)
        np.trapezoid(v, x); np.interp(x, np.arange(4) - 1.5, v)
    """,
    "norms_and_order": """
        np.linalg.norm(z); np.linalg.norm(h); np.linalg.norm(z, axis=1); np.linalg.norm(v, 1)
        np.linalg.norm(z, np.inf); np.linalg.norm(z, "fro"); np.linalg.norm(v, 3)
        np.sort(np.round(z)); np.argsort(v); np.sort_complex(x)
    """,
    "less_common": """
        np.sinc(v); np.cov(z); np.insert(v, 1, c); np.resize(v, 6); np.ediff1d(v); np.diagflat(v)
        np.choose(n % 2, [v, x]); np.compress(x > 0, v); np.rollaxis(z, 1); np.asfortranarray(z)
        np.lib.stride_tricks.sliding_window_view(v, 2); np.apply_along_axis(lambda r: r @ r, 1, z)
        np.vectorize(cmath.exp)(v); np.vander(v); np.poly(v); np.polyder(v); np.polymul(v, x)
        np.polyint(v); np.polynomial.chebyshev.chebval(v, x); np.sort(np.roots(v))
        np.add.reduceat(v, [0, 2]); np.linalg.norm(z, 2); np.linalg.norm(v * n, 0)
    """,
    "statistics": """
        np.median(z); np.median(z, 0, keepdims=True); np.median(h[:3]); np.median(v * n / n)
        np.corrcoef(z); np.corrcoef(v, x); np.polyfit(x, v, 1, cov=True); np.polyfit(v, x, 1)
        np.unique(np.round(z), True, True, True); np.union1d(v, x); np.lexsort((x, np.round(v)))
        np.nancumsum(v * n / n); np.nancumprod(v * n / n); np.nanprod(v * n / n)
    """,
    "python": """
        c ** 2; c ** t; 2 ** c; c ** -3; 1j ** n[0].item(); c == t; c != c; t / c; c - 1; +c
        cmath.exp(c); cmath.sqrt(-t); cmath.log(c); cmath.log(c, 2); cmath.phase(c); cmath.polar(c)
        cmath.rect(t, 2); cmath.sin(c); cmath.atan(c); cmath.acosh(c); cmath.isnan(c); cmath.tanh(t)
        cmath.isclose(c, c + 1e-12); cmath.exp(1j * cmath.pi); sum([c, t]); pow(c, 3)
    """,
}


@pytest.mark.parametrize(
    "group", [*QUICK, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)]
)
def test_as_numpy(group):
    check_expressions((QUICK | SLOW)[group], **ARGUMENTS)


@pytest.mark.slow
def test_the_frequency_response_of_a_filter():
    signal = pytest.importorskip("scipy.signal")

    def responses(b, w):
        return (
            signal.freqz(b, [1, 0.5], 6),
            signal.freqz(b, b + 3, w, fs=8),
            signal.freqz(b, worN=3, whole=True),
        )

    check(responses, ARGUMENTS["x"], normal(3))


@pytest.mark.slow
def test_the_analytic_signal():
    signal = pytest.importorskip("scipy.signal")
    check(lambda x: (signal.hilbert(x, axis=0), signal.hilbert(x.astype("f4"), 6)), normal(3, 4))


def store_in_real(z):
    x = np.zeros(4)
    x[:] = z
    return x


def add_to_real(z):
    x = np.zeros(4)
    x += z
    return x


@pytest.mark.parametrize(
    ("function", "match"),
    [
        (store_in_real, "would drop the imaginary part"),
        (add_to_real, "complex128 result cannot be written in place"),
        (lambda z: z.astype(float), "would drop the imaginary part"),
        (lambda z: float(z[0]), "would drop the imaginary part"),
        (lambda z: np.sum(z, dtype=float), "would drop the imaginary part"),
        (lambda z: np.full_like(z.real, z[0]), "would drop the imaginary part"),
        (lambda z: np.floor(z), "np.floor is not supported on complex numbers"),
        (lambda z: np.searchsorted(z, 1), "np.searchsorted is not supported on complex numbers"),
        (lambda z: complex(z[0]) < 1, "does not apply to Python's complex"),
    ],
)
def test_refusals(function, match):
    check_refused(function, ARGUMENTS["v"], match=match)
