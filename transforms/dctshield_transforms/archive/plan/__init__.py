"""Observes the input and the output, and decides what has to change. It writes nothing."""
