"""Tune a model, as a Ray job. The arguments are those of `fraudray tune`; see docs/how-to/ray-jobs.md."""

import sys

from fraudray.api.cli import main

main(["tune", *sys.argv[1:]])
