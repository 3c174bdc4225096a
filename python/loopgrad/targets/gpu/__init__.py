"""GPUs, through OpenCL or CUDA."""
