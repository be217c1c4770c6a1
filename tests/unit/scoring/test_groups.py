"""Which shared values tie cases into groups."""

import pandas as pd

from fraudray.scoring.review.groups import grouped, links


def groups_of(*values, share_in_cases=0.5):
    """Each value is an entity, group cases, and how many other cards used it. A case from 100 up has a score of 0.9."""
    uses = []
    for key, (entity, cases, others) in enumerate(values):
        scores = [0.9 if case >= 100 else 0.01 for case in cases] + [0.001] * others
        uses += [
            (case, entity, key, score, len(scores), sum(scores), max(scores))
            for case, score in zip(cases, scores, strict=False)
        ]
    used = pd.DataFrame(uses, columns=["case", "entity", "key", "score", "cards", "scores", "highest"])
    groups = grouped(sorted(set(used["case"])), links(used, share_in_cases))
    return [list(group.index) for _, group in groups.groupby("group")]


def test_only_telling_values_tie_cases():
    own = [(entity, [case], 0) for case in range(40) for entity in ("device", "ip")]
    crowds = [("merchant", [*range(40), 100, 101], 900), ("ip", [*range(20), 100], 60), ("merchant", [7, 8, 100], 2)]
    assert groups_of(*own, *crowds) == []
    assert groups_of(*own, *(("device", [case, 199], 0) for case in range(30))) == []
    shared = [("device", [1, 150], 0), ("ip", [150, 3], 1), ("device", list(range(100, 130)), 20)]
    assert groups_of(*own, *crowds, *shared) == [[1, 3, 150], list(range(100, 130))]
    assert groups_of(*crowds[:2], ("device", list(range(20)), 5), share_in_cases=0.001) == [list(range(20))]


def test_a_value_that_everybody_shares_ties_only_several_likely_frauds():
    shops = [("shop", [case], 5) for case in range(40)]
    assert groups_of(*shops, ("shop", [1, 2, 3], 0), ("shop", [100, 101], 0), share_in_cases=0.01) == []
    assert groups_of(*shops, ("shop", [4, 100, 101, 102], 2)) == [[100, 101, 102]]


def test_a_household_without_a_sign_of_fraud_is_no_group():
    own = [("ip", [case], 0) for case in range(40)]
    assert groups_of(*own, ("ip", [1, 2], 0), share_in_cases=0.01) == []
