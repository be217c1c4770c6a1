"""Explain one score, as a Ray job. The arguments are those of `fraudray explain`; docs/audit.md has examples."""

import sys

from fraudray.api.cli import main

main(["explain", *sys.argv[1:]])
