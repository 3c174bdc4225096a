"""Fixed points and reversible loops, whose gradients store nothing for a step."""
