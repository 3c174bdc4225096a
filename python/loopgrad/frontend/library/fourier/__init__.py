"""The Fourier transforms of NumPy and SciPy, on the op `diff.fft`."""
