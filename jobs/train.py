"""Train a model, as a Ray job. The arguments are those of `fraudray train`; see docs/how-to/ray-jobs.md."""

import sys

from fraudray.api.cli import main

main(["train", *sys.argv[1:]])
