"""Times fraudray beside its rivals, and writes each part's table into docs/results.md.

The data and models that it makes stay in OUT and are used again. At full scale they take about 40 GB.
"""

import argparse
from pathlib import Path

from benchmarks.speed import backfills, entities, forest, lookups, nights, policy, training, tuning, verbs
from benchmarks.speed.bench import Bench

PARTS = {
    part.__name__: part
    for part in (
        *(nights.night, nights.cluster_night, nights.spark),
        *(nights.s3, nights.two_passes, nights.long_archive, nights.ten_nights),
        *(entities.payments_night, entities.payments_lookback, entities.payments_backfill, entities.attention_night),
        *(lookups.lookup_night, policy.policy_night),
        *(forest.forest, forest.compilers),
        *(backfills.backfill, backfills.large_backfill, backfills.nodes, backfills.shapes, backfills.growth),
        *(training.train, training.large_train, training.tutorial),
        *(tuning.wide_train, tuning.tune, tuning.tune_nodes, verbs.verbs),
    )
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds sparkov/")
    parser.add_argument("out", type=Path)
    parser.add_argument("parts", nargs="*", help=f"all by default: {', '.join(PARTS)}")
    parser.add_argument("--rounds", type=int, default=3, help="the slowest rivals run once")
    parser.add_argument("--scale", type=float, default=1, help="the share of the cards to use, up to 1")
    parser.add_argument("--peers", type=Path, default="build/peers/bin/python", help="the Python of rivals/peers.txt")
    given = parser.parse_intermixed_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"no part is called {min(unknown)}")
    if given.rounds < 1 or not 0 < given.scale <= 1:
        parser.error("--rounds must be positive, and --scale above 0 and at most 1")
    out = given.out.resolve() if given.scale == 1 else given.out.resolve() / f"scale-{given.scale:g}"
    out.mkdir(parents=True, exist_ok=True)
    bench = Bench(given.data.resolve(), out, given.peers.absolute(), given.rounds, given.scale)
    if given.scale < 1:
        print(f"At {given.scale:g} of the full scale, the tables are only printed.")
    for name in filter(PARTS.__contains__, given.parts or PARTS):
        try:
            PARTS[name](bench)
        finally:
            bench.clear()


if __name__ == "__main__":
    main()
