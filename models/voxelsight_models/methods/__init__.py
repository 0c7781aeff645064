"""The ways from responses to pictures. Each has `fit`, `reconstruct`, `save` and `load`."""
