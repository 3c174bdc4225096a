"""The kernels of the fast Fourier transform."""
