"""The tutorial's and the README's own commands, in one shell, as a reader would paste them."""

import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
import pytest
from deltalake import DeltaTable

from tests.support.helpers import ENVIRONMENT, REPOSITORY, free_ports
from tools.report_picture import run_readme_job

TUTORIAL_PORT = "5055"


@pytest.mark.slow
def test_the_tutorial_does_what_it_says(tmp_path):
    blocks = re.findall(r"```sh\n(.*?)```", (REPOSITORY / "docs/tutorial.md").read_text(), re.DOTALL)
    script = "".join(blocks).replace(TUTORIAL_PORT, str(free_ports(1)[0]))
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{ENVIRONMENT['PATH']}"}
    with (log := tmp_path / "log").open("w") as output:
        options = {"env": ENVIRONMENT | path, "cwd": tmp_path, "stdout": output, "stderr": output}
        shell = subprocess.Popen(["bash", "-exc", script], start_new_session=True, **options)
    try:
        assert shell.wait(1200) == 0, log.read_text()
    finally:
        for process in psutil.process_iter():  # such as the server, if a command failed
            with suppress(OSError, psutil.Error):
                if os.getsid(process.pid) == shell.pid:
                    process.kill()

    def content(name):
        return json.loads((tmp_path / name).read_text())

    assert "Warning:" not in log.read_text()
    assert "\nexit status 3\n" in log.read_text() and "\nWarning: " not in log.read_text()
    assert len(pd.read_csv(tmp_path / "scores/date=2025-03-01/_cases.csv")) == 20
    march = content("march/metrics.json")
    assert len(march["by_night"]) == 31 and march["average_precision"] > 5 * march["frauds"] / march["rows"]
    assert pd.read_csv(tmp_path / "reviewed.csv")["outcome"].eq("fraud").sum() == 1
    backtest = content("backtest-march/metrics.json")
    assert len(backtest["policy"]["by_rule"]) == 5 and backtest["champion"]["verdict"] in log.read_text()
    nights = pd.concat(pd.read_parquet(tmp_path / f"scores/date=2025-05-{day}") for day in ("02", "15"))
    table = pd.concat(
        pd.read_parquet(file)[["txn_id", "action"]] for file in DeltaTable(tmp_path / "decisions").file_uris()
    )
    assert sorted(table.itertuples(index=False)) == sorted(nights[["txn_id", "action"]].itertuples(index=False))
    decision = content("retraining/2025-06-10/retrain.json")
    assert (decision["champion_version"], decision["promoted_version"]) == (1, 2)
    night = content("scores/date=2025-05-15/_manifest.json")
    assert (night["model"]["registry"]["version"], night["model_id"]) == (1, content("model/manifest.json")["id"])
    assert (night["shadow"]["model_id"], night["shadow"]["error"]) == (decision["challenger_id"], None)


@pytest.mark.slow
def test_the_readmes_nightly_job_writes_what_it_lists(tmp_path):
    night = run_readme_job(tmp_path, ENVIRONMENT).parent
    listed = re.findall(r"`(_[\w.]+)`", (REPOSITORY / "README.md").read_text())
    assert len(listed) > 4 and all((night / name).exists() for name in listed)
    assert len(pd.read_csv(night / "_cases.csv")) == 20
    assert pd.read_parquet(night)["alert"].sum() == len(pd.read_csv(night / "_alerts.csv")) > 0
