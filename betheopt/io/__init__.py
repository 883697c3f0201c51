"""Readers for the files that people keep matrices and models in."""
