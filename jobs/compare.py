"""Compare models, as a Ray job. The arguments are those of `fraudray compare`; see docs/how-to/ray-jobs.md."""

import sys

from fraudray.api.cli import main

main(["compare", *sys.argv[1:]])
