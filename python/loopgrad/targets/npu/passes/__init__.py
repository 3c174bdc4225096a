"""The passes that only an NPU runs, besides its lowering."""
