"""Dates in the names of folders."""

from datetime import date

import pytest

from fraudray import Spec, clock
from fraudray.data.reading.listed import Listed
from fraudray.data.reading.pruning import folder_date, recent_files
from fraudray.data.storage.location import Location


def opened(folders, since):
    files = [Listed(Location.parse(f"/lake/{folder}/part.csv"), 0, 0) for folder in folders]
    recent = recent_files(files, Spec(time="t"), clock.start_of(date.fromisoformat(since), "UTC"))
    return [folder for folder, file in zip(folders, files, strict=True) if file in recent]


@pytest.mark.parametrize(
    "folder",
    [
        "date=2024-03-05",
        "DT=2024-03-05/hour=7",
        "ds=20240305",
        "year=2024/month=3/day=5",
        "Year=2024/Month=03/Day=05",
        "ds=2020-01-01/dt=2024-03-05",
    ],
)
def test_a_dated_folder_bounds_the_times_of_its_files(folder):
    file = Location.parse(f"/lake/{folder}/part.csv")
    assert folder_date(file) == folder_date(Location.parse(f"/lake/{folder}")) == date(2024, 3, 5)
    folders = [folder, folder.replace("5", "6")]
    assert (opened(folders, "2024-03-07"), opened(folders, "2024-03-08")) == (folders, folders[1:])


def test_a_folder_reaches_up_to_the_next_one_of_its_series():
    months = ["a/dt=2024-01-01", "a/dt=2024-02-01", "a/dt=2024-03-01"]
    assert opened([*months, "b/dt=2024-02-02"], "2024-02-20") == [*months[1:], "b/dt=2024-02-02"]
    assert opened(months, "2024-03-20") == months[2:]


@pytest.mark.parametrize("folder", ["update=2024-03-05", "date=2024-13-05", "dt=latest", "year=2024/month=3"])
def test_other_folders_bound_nothing(folder):
    file = Location.parse(f"/lake/{folder}/part.csv")
    assert folder_date(file) is None
    assert opened([folder, "dt=2025-01-01"], "2030-01-01")[0] == folder
