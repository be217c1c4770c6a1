"""Score any files, as a Ray job. The arguments are those of `fraudray score`; see docs/how-to/ray-jobs.md."""

import sys

from fraudray.api.cli import main

main(["score", *sys.argv[1:]])
