"""Write a model's feature table, as a Ray job. The arguments are those of `fraudray features`."""

import sys

from fraudray.api.cli import main

main(["features", *sys.argv[1:]])
