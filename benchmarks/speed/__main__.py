"""Times fraudray beside its rivals, and prints the goals with the latest figure of each.

The data and models that it makes stay in OUT and are used again. At full scale they take about 25 GB.
"""

import argparse
from pathlib import Path

from benchmarks.speed import backfills, entities, forest, nights
from benchmarks.speed.bench import Bench

PARTS = {
    part.__name__: part
    for part in (
        *(nights.night, nights.s3, nights.two_passes, nights.long_archive, nights.ten_nights),
        *(entities.payments_night, entities.payments_backfill, forest.forest, forest.compilers),
        *(backfills.backfill, backfills.large_backfill, backfills.nodes, backfills.shapes, backfills.growth),
        *(backfills.stages, backfills.train, backfills.large_train),
    )
}
GOALS = {
    "night, Polars": ("A night, Ray running: Polars against it", ">= 2.5x"),
    "night, Spark": ("  Spark against it", ">= 10x"),
    "cached night": ("  with a cache: Polars against it", ">= 5x"),
    "s3": ("  on S3, against the local disk", "<= 2x"),
    "s3, requests": ("  requests to S3", "< 5,000"),
    "payments night": ("A cached payments night: four entities against none", "<= 3x"),
    "backfill, Ray Data": ("1.89M rows, all scored: Ray Data against it", ">= 5x"),
    "backfill, Polars": ("  Polars against it", ">= 2x"),
    "large backfill": ("18.9M rows, all scored: Ray Data against it", ">= 14x"),
    "nodes": ("One one-CPU node against two", ">= 1.7x"),
    "forest": ("LightGBM against the forest scorer, AVX2 only", ">= 50x"),
    "ten nights": ("Ten times the night against the night", "<= 11x"),
    "ten nights, memory": ("  largest processes", "level"),
    "payments backfill": ("20M payments, all scored: four entities against none", ""),
    "busy merchant": ("  a third at one merchant, against that", ""),
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds sparkov/")
    parser.add_argument("out", type=Path)
    parser.add_argument("parts", nargs="*", help=f"all by default: {', '.join(PARTS)}; or goals, for the table alone")
    parser.add_argument("--rounds", type=int, default=3, help="the slowest rivals run once")
    parser.add_argument("--scale", type=float, default=1, help="the share of the cards to use, up to 1")
    parser.add_argument("--peers", type=Path, default="build/peers/bin/python", help="the Python of rivals/peers.txt")
    given = parser.parse_intermixed_args()
    if unknown := set(given.parts) - {*PARTS, "goals"}:
        parser.error(f"no part is called {min(unknown)}")
    if given.rounds < 1 or not 0 < given.scale <= 1:
        parser.error("--rounds must be positive, and --scale above 0 and at most 1")
    out = given.out.resolve() if given.scale == 1 else given.out.resolve() / f"scale-{given.scale:g}"
    out.mkdir(parents=True, exist_ok=True)
    bench = Bench(given.data.resolve(), out, given.peers.absolute(), given.rounds, given.scale)
    if given.scale < 1:
        print(f"Every size below is that of the full scale, of which this run has {given.scale:g}.")
    for name in filter(PARTS.__contains__, given.parts or PARTS):
        try:
            PARTS[name](bench)
        finally:
            bench.clear()
    print(f"\n{'Ratios of median times':<54} {'goal':<8} reached [whole process]")
    for goal, (work, target) in GOALS.items():
        print(f"{work:<54} {target:<8} {bench.figures().get(goal, 'not run')}")


if __name__ == "__main__":
    main()
