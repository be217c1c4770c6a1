"""Compare models, as a Ray job. The arguments are those of `fraudray compare`; docs/clusters.md has examples."""

import sys

from fraudray.api.cli import main

main(["compare", *sys.argv[1:]])
