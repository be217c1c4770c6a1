"""A mistake under `aggregates` is refused when the spec is read, with its line."""

import pytest

from fraudray.config.specs import load_spec
from fraudray.errors import FraudrayError

SPEC = """\
id: txn
time: t
card: pan
amount: amount
label: is_fraud
currency: code
rates: {USD: 1}
entities: {device: device_id}
derive: {amount: cents / 100, was_bad: is_fraud = 1, tail: 'right(pan, 4)'}
aggregates:
  fine: {by: device, op: distinct, of: pan, last: 30d, where: pan IS NOT NULL}
"""


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("x: {by: devise, op: count, last: 1h}", "did you mean 'device'"),
        ("x: {by: card, op: avg, of: amount, last: 1h}", "'avg' is not an operation"),
        ("x: {by: card, op: sum, last: 1h}", "sum needs 'of'"),
        ("x: {by: card, op: count}", "aggregates.x.last"),
        ("x: {by: card, op: count, last: 10}", "not a duration"),
        ("x: {by: card, op: count, last: 0m}", "at least 1s"),
        ("x: {by: card, op: count, last: 31d}", "longer than 'lookback'"),
        ("x: {by: card, op: count, last: 1h, were: a}", "did you mean 'where'"),
        ("x: {by: card, op: count, last: 1h, where: a IN (1, 2)}", "put quotes around"),
        ("x: {by: card, op: count, last: 1h, where: a = = 1}", "not valid SQL"),
        ("x: {by: card, op: count, last: 1h, where: random() < 0.5}", "does not depend on the row alone"),
        ("x: {by: card, op: count, last: 1h, says: '{v.real}'}", "no braces"),
        ("x: {by: card, op: sum, of: is_fraud, last: 1h}", "cannot use the label"),
        ("x: {by: card, op: distinct, of: was_bad, last: 1h}", "cannot use the label"),
        ("x: {by: card, op: count, last: 1h, where: is_fraud IS NULL}", "cannot use the label"),
        ("x: {by: device, op: last, of: pan, last: 1h}", "would reveal the card"),
        ("x: {by: device, op: max, of: tail, last: 1h}", "would reveal the card"),
        ("x: {by: card, op: count, last: 1h, where: device_id = 'a'}", "would reveal the entity device"),
        ("x: {by: card, op: distinct, of: pan, last: 1h}", "only one value"),
        ("x: {by: card, op: sum, of: cents, last: 1h}", "own currency"),
        ("hour: {by: card, op: count, last: 1h}", "has this name already"),
        ("card.count_1h: {by: card, op: count, last: 1h}", "use one word"),
        ("x: count", "must be like"),
    ],
)
def test_a_mistake_names_its_line(entry, message, tmp_path):
    (path := tmp_path / "spec.yaml").write_text(f"{SPEC}  {entry}\n")
    with pytest.raises(FraudrayError, match=f"line 12: .*{message}"):
        load_spec(path)
