"""Train a model, as a Ray job. The arguments are those of `fraudray train`; docs/clusters.md has examples."""

import sys

from fraudray.api.cli import main

main(["train", *sys.argv[1:]])
