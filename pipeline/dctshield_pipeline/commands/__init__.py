"""One module a subcommand, each with `add_arguments(parser)` and `execute(args) -> exit status`.

A module's docstring is its `--help`. One that sets `BEAM_OPTIONS = True` finds the options meant
for Beam in `args.beam`. Import Beam and torch inside `execute`, so that `--help` stays quick.
"""

COMMANDS = {
    "protect": "protect the photos of a manifest or a folder",
    "plan": "show what a run would do and cost; writes nothing",
    "status": "show an output's totals, its failures by cause and its unfinished runs",
    "verify": "check the stored files against their rows",
    "check": "measure whether a copy of a photo, such as a CDN's, is still protected",
    "prune": "remove outputs whose source is gone or was taken down",
    "report": "make one web page with totals, histograms and before-and-after pictures",
    "train": "train a proposer, which protects a photo in one pass, for another VAE or preset",
    "evaluate": "run the paper's experiments: methods against purifiers and editors",
}
