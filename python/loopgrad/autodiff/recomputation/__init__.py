"""Computing a loop's stored values again, where that is faster than fetching them from memory."""
