"""What a model looks at, and what its norms do, as arrays."""
