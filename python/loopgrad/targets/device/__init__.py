"""What GPUs and NPUs share: addresses, the split between host and device, and the host program."""
