"""The interpreter of syntax trees: expressions, statements, loops and calls."""
