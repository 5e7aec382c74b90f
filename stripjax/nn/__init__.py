"""Flax Linen blocks. Each computes in the dtype of its input and keeps float32 parameters."""
