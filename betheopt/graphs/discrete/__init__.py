"""Factor graphs over finitely many states."""
