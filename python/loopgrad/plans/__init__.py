"""Plans as data, and what they mean on each family of hardware."""
