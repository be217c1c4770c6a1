"""Score a range of days, one folder each, as a Ray job. The arguments are those of `fraudray backfill`."""

import sys

from fraudray.api.cli import main

main(["backfill", *sys.argv[1:]])
