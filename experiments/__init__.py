"""One runnable module per task: `python -m experiments.NAME --help`."""
