"""Running independent loops on threads: which loop of a nest, in which chunks, and its sums."""
