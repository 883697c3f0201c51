"""Exact partition functions of real-stable models."""
