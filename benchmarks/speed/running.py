"""Scores some jobs on one Ray, and prints the seconds of the last. The others warm its workers.

A job is the arguments of `score` as JSON. With "two_passes", it is shuffled as a far wider one would be.

python -m benchmarks.speed.running JOB...
"""

import json
import sys
import time

import fraudray
from fraudray.history import shuffle


def main(*jobs: str) -> None:
    with fraudray.ray_session():
        for job in map(json.loads, jobs):
            if job.pop("two_passes", False):
                shuffle._WIDEST_ON_DISK = shuffle._WIDEST_REMOTE = 3
            started = time.perf_counter()
            fraudray.score(**job)
            seconds = time.perf_counter() - started
    print(seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
