"""What the PyTorch and JAX layers share: their mathematics, on NumPy arrays."""
