"""Other algorithms for convolutions and their gradients."""
