"""Graphical models over real variables, solved on grids."""
