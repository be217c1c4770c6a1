"""How the command line reads its arguments, and what it shows of them."""

import pytest

import fraudray
from fraudray.api.cli import main

URI = "s3://KEYEXAMPLE:SECRET EXAMPLE@bucket/x?token=TOKENEXAMPLE"


@pytest.mark.parametrize(
    "arguments",
    [
        ["explain", "t1", URI, "--scores", "s"],
        ["evaluate", "s", "--labels", "l", "--out", "o", "--k", URI],
        ["score", "d", "--model", "m", "--out", "o", f"--overwrite={URI}"],
        ["score", f"--{URI}"],
        [URI],
        [f"--{URI}"],
    ],
)
def test_a_usage_error_shows_no_secret(arguments, capsys):
    with pytest.raises(SystemExit) as stopped:
        main(arguments)
    assert stopped.value.code == 2
    shown = "".join(capsys.readouterr())
    assert "Error" in shown and "EXAMPLE" not in shown


@pytest.mark.parametrize(
    "command",
    [
        "init",
        "train --out o",
        "tune --out o",
        "compare --models lightgbm --out o",
        "score --model m --out o",
        "backfill --model m --since 2025-01-01 --until 2025-01-02 --out o",
        "features --model m --out o",
        "retrain --name n --out o",
    ],
)
@pytest.mark.parametrize("order", ["{} data --labels a b", "{} --labels a --labels b data"])
def test_labels_takes_several_paths_in_every_verb(command, order, monkeypatch):
    given = {}

    def record(**options):
        given.update(options)
        raise SystemExit

    monkeypatch.setattr(fraudray, command.split()[0], record)
    with pytest.raises(SystemExit):
        main(order.format(command).split())
    assert (given["data"], given["labels"]) == (["data"], ["a", "b"])
