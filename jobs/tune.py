"""Tune a model, as a Ray job. The arguments are those of `fraudray tune`; docs/clusters.md has examples."""

import sys

from fraudray.api.cli import main

main(["tune", *sys.argv[1:]])
