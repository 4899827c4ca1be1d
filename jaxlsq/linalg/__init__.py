"""The triangle, the solves on it, and arithmetic in twice the working precision."""
