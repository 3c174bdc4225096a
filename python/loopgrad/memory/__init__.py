"""From tensors to buffers: deciding what is updated in place, what is copied, and when to free."""
