"""The paper's experiments on one photo: methods × purifiers × editors, and their metrics.

`request`, `choices`, `protocol`, `rows` and `summary` import no torch.
"""
