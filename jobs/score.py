"""Score any files, as a Ray job. The arguments are those of `fraudray score`; docs/clusters.md has examples."""

import sys

from fraudray.api.cli import main

main(["score", *sys.argv[1:]])
