"""Figures of written bytes: how well they protect, and how much their noise shows."""
