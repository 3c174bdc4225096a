"""Plans for kernels, and the loop nests that they give."""
