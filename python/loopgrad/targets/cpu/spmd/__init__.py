"""Running the iterations of an independent loop across SIMD lanes, whatever is inside them."""
