"""How good a slate is, given the items that are relevant. Each metric returns one term for each row."""
