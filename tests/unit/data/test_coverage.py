import numpy as np
import pytest

from fraudray import FraudrayError, Spec
from fraudray.clock import DAY, HOUR
from fraudray.data.coverage import LONGEST_GAP, Activity, Coverage, longest_usual_gap

SPEC = Spec(time="t", card="c")


def hourly(days):
    return Activity.of(np.add.outer(np.array(days) * DAY, np.arange(24) * HOUR + 1).ravel(), "UTC")


def check(found, scored=(60,), gap=LONGEST_GAP, cold_start=False, allow_gaps=False, older=False):
    return Coverage(SPEC, gap, cold_start, allow_gaps).check(hourly(scored), hourly([*found, *scored]), older)


def without(*missing):
    return [day for day in range(60) if day not in missing]


@pytest.mark.parametrize("found", [range(60), range(30, 60), range(31, 60), without(5, 6, 7), [*range(60), 70]])
def test_enough_history(found):
    assert check(found) == []


@pytest.mark.parametrize("found", [[], range(32, 60)])
def test_history_that_starts_too_late(found):
    with pytest.raises(FraudrayError, match=r"needs rows from 1970-01-31 .* only from 1970-0.*--cold-start"):
        check(found, allow_gaps=True)
    assert check(found, cold_start=True) == []


@pytest.mark.parametrize("found", [without(40, 41), without(58, 59), without(29, 30, 31, 32), range(10)])
def test_holes(found):
    with pytest.raises(FraudrayError, match=r"found none from .*--allow-gaps"):
        check(found, cold_start=True)
    assert "without any rows" in check(found, allow_gaps=True)[0]


def test_a_hole_at_the_start_is_no_cold_start_when_older_files_were_skipped():
    with pytest.raises(FraudrayError, match="--allow-gaps"):
        check(range(40, 60), cold_start=True, older=True)


def test_one_empty_day_warns():
    assert check(without(45)) == ["There are few or no rows on 1970-02-15. Is a dump missing?"]


def test_a_table_as_sparse_as_in_training_passes_but_one_outage_sets_no_precedent():
    weekdays = [day for day in range(200) if day % 7 < 5]
    assert check(weekdays[:44], gap=longest_usual_gap(hourly(weekdays))) == []
    assert longest_usual_gap(hourly([*range(50), *range(70, 200)])) == LONGEST_GAP


def test_a_few_late_rows_do_not_stand_in_for_missing_dumps():
    full_day = Activity.of(60 * DAY + np.arange(1000) * (DAY // 1000), "UTC")
    late = Activity.of(np.arange(25, 60) * DAY + 12 * HOUR, "UTC")
    with pytest.raises(FraudrayError, match="--history"):
        Coverage(SPEC, LONGEST_GAP, False, False, 1000).check(full_day, Activity.merged([late, full_day]), False)


def test_a_day_with_only_a_few_rows_from_the_dump_before_warns():
    spill = Activity.of(60 * DAY + np.arange(2), "UTC")
    [warning] = Coverage(SPEC, LONGEST_GAP, False, False).check(
        spill, Activity.merged([hourly(range(60)), spill]), False
    )
    assert "few or no rows on 1970-03-02" in warning


def test_a_night_needs_the_day_before_unless_that_is_closed_every_week():
    def night(found):
        busy = Activity.of(np.add.outer(np.array([*found, 60]) * DAY, np.arange(144) * HOUR // 6).ravel(), "UTC")
        coverage = Coverage(SPEC, LONGEST_GAP, False, False, is_nightly=True)
        return coverage.check(Activity({57: (1, 57 * DAY, 57 * DAY), 60: busy.days[60]}), busy, False)

    with pytest.raises(FraudrayError, match=r"found none from 1970-02-28 23:50 to 1970-03-02.*--allow-gaps"):
        night(without(59))
    assert night(without(*range(3, 60, 7))) == [] and "few or no rows" in night(without(50))[0]
