"""The proposer: a small network that gives a photo's whole δ in one pass."""
