"""Retrain, and promote only a better model, as a Ray job. The arguments are those of `fraudray retrain`."""

import sys

from fraudray.api.cli import main

main(["retrain", *sys.argv[1:]])
