"""The passes that only a CPU runs before lowering."""
