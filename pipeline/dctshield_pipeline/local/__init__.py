"""Running a graph on this machine, with progress and Ctrl-C."""
