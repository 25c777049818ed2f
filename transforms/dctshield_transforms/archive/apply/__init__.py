"""Carries out what `plan` has decided: makes, places and removes files."""
