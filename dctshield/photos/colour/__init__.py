"""Colour spaces, and the way from a file's samples to 8-bit pixels that look the same."""
