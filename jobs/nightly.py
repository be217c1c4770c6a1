"""Score one delivery, late rows included, as a Ray job. A dump that is missing or has no rows exits with 3.

ray job submit --working-dir . -- python jobs/nightly.py DUMP --history ARCHIVE --model MODEL --out DIR
"""

import sys

from fraudray.api.cli import main

main(["score", "--expect-rows", *sys.argv[1:]])
