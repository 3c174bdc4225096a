"""A family of chips in a package of its own. It reuses the NPU's lowering and simulator."""
