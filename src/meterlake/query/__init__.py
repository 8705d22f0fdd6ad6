"""Ways to look at a published lake. None of them writes to it."""
