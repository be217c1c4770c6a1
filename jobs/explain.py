"""Explain one score, as a Ray job. The arguments are those of `fraudray explain`; see docs/reference/audit.md."""

import sys

from fraudray.api.cli import main

main(["explain", *sys.argv[1:]])
