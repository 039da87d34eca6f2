"""What logs say about a fixed policy: its weights, and all that a bound needs of them."""
