"""The part that scores a night of payments with a large policy, and without one."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from pyarrow import csv

from benchmarks.speed.bench import Bench
from benchmarks.speed.entities import cached_night, scoring_lake

KEYS = 1_000_000
# Eight of each make 48 rules. They seldom hold, so that most rows are tested against all of them.
_CONDITIONS = (
    "device.cards_1h >= {n} + 2 AND channel <> 'pos'",
    "card.count_24h > 10 + {n} AND amount > 100 * {n}",
    "mcc = 7990 + {n} AND country <> card_country AND score > 0.01",
    "email_domain = 'shop{n}.example' AND type = 'purchase'",
    "hour(auth_time) = {n} AND amount > 2000",
    "score * amount > 1000 / {n}",
)


def write_policy(folder: Path, day: Path) -> Path:
    """Fifty rules, and a list that has a hundredth of that day's customers among its million."""
    folder.mkdir(exist_ok=True)
    customers = pq.read_table(day, columns=["customer_id"])[0].drop_null().unique().to_pylist()[::100]
    others = [f"other_{number:010x}" for number in range(KEYS - len(customers))]
    csv.write_csv(pa.table({"customer_id": customers + others}), folder / "trusted.csv")
    rules = [("status <> 'approved'", "ignore"), ("customer_id IN trusted", "approve")]
    rules += [(condition.format(n=n), "review") for n in range(1, 9) for condition in _CONDITIONS]
    named = [{"name": f"rule_{number}", "when": when, "then": then} for number, (when, then) in enumerate(rules)]
    (policy := folder / "policy.yaml").write_text(yaml.safe_dump({"lists": {"trusted": "trusted.csv"}, "rules": named}))
    return policy


def policy_night(bench: Bench) -> None:
    policy = write_policy(bench.fresh(), max((scoring_lake(bench) / "payments").iterdir()))
    works = {
        "With four entities": cached_night(bench, "entities"),
        "And 50 rules with a million keys": cached_night(bench, "entities", policy=policy),
    }
    bench.compare("policy_night", works)
