"""GPUs: one lowering to the `gpu` dialect, and from there PTX or C."""
