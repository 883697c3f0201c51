"""Models whose nodes are multi-affine real stable polynomials (Huang and Vontobel)."""
