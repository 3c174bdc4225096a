"""Find a fluid's viscosity from two snapshots of its vortices.

The solver is pseudo-spectral: two-dimensional Navier-Stokes on a periodic square, with derivatives
taken in Fourier space and products on the grid. The gradient runs the same transforms backwards.
"""

import numpy as np

import loopgrad as lg

N, DT = 32, 0.02
KX, KY = np.fft.fftfreq(N, 1 / N)[:, None], np.fft.rfftfreq(N, 1 / N)
K2 = KX**2 + KY**2
RESOLVED = (np.abs(KX) < N / 3) & (KY < N / 3)  # Products of these modes do not alias.


def advection(spectrum):
    stream = spectrum / np.maximum(K2, 1)
    u, v = np.fft.irfft2(1j * KY * stream), np.fft.irfft2(-1j * KX * stream)
    slope_x, slope_y = np.fft.irfft2(1j * KX * spectrum), np.fft.irfft2(1j * KY * spectrum)
    return -np.fft.rfft2(u * slope_x + v * slope_y) * RESOLVED


def simulate(viscosity, vorticity, steps):
    spectrum, decay = np.fft.rfft2(vorticity), np.exp(-viscosity * K2 * DT / 2)
    for _ in range(steps):
        middle = decay * (spectrum + DT / 2 * advection(spectrum))
        spectrum = decay * (decay * spectrum + DT * advection(middle))
    return np.fft.irfft2(spectrum)


@lg.value_and_grad
def misfit(viscosity, start, steps, observed):
    return np.sum((simulate(viscosity, start, steps) - observed) ** 2)


def fit(true_viscosity, steps=100):
    x, y = np.indices((N, N)) * 2 * np.pi / N
    start = sum(4 * np.exp(4 * (np.cos(x - at) + np.cos(y - np.pi) - 2)) for at in (2.3, 4.0))
    observed = simulate(true_viscosity, start, steps)
    viscosity = 0.01
    for _ in range(20):
        value, slope = misfit(viscosity, start, steps, observed)
        if value < 1e-20:
            break
        viscosity -= 2 * value / slope  # Exact for a parabola that touches zero.
    return viscosity


if __name__ == "__main__":
    print(f"the viscosity is 0.03, and the fit gives {fit(0.03):.8f}")
