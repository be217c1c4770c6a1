"""The Kubernetes manifests and the runtime environment. test_cluster.py runs the manifests' commands."""

import gzip
import sys
import tomllib
from datetime import UTC, datetime, timedelta
from runpy import run_path
from zoneinfo import ZoneInfo

import jsonschema
import pytest
import yaml
from packaging.requirements import Requirement

from tests.support.helpers import REPOSITORY, run


def strict(schema):
    """Kubernetes drops unknown fields in silence; here a misspelt one fails."""
    if not isinstance(schema, dict):
        return schema
    closed = {"additionalProperties": False} if schema.get("type") == "object" and "properties" in schema else {}
    return closed | {key: strict(value) for key, value in schema.items()}


@pytest.mark.parametrize("path", sorted(REPOSITORY.glob("cluster/kuberay/*.yaml")), ids=lambda path: path.name)
def test_manifests_fit_kuberays_schemas(path, shared_data):
    manifest = yaml.safe_load(path.read_text())
    text = gzip.decompress((shared_data / f"kuberay/ray.io_{manifest['kind'].lower()}s.yaml.gz").read_bytes())
    versions = yaml.load(text, yaml.CSafeLoader)["spec"]["versions"]
    [version] = [one for one in versions if f"ray.io/{one['name']}" == manifest["apiVersion"]]
    validator = jsonschema.Draft4Validator(strict(version["schema"]["openAPIV3Schema"]))
    validator.validate(manifest)
    assert not validator.is_valid(manifest | {"spec": manifest["spec"] | {"misspelt": 1}})


def test_the_runtime_environment_pins_every_dependency_as_tested():
    pins = yaml.safe_load((REPOSITORY / "jobs/runtime_env.yaml").read_text())["pip"]
    assert set(pins) <= set((REPOSITORY / "constraints.txt").read_text().splitlines())
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    needed = {Requirement(dependency).name for dependency in project["dependencies"]}
    assert {Requirement(pin).name.lower() for pin in pins} == needed - {"ray"}
    assert "xgboost" in needed  # xgboost-cpu installs the same files, over those of a team's own xgboost


@pytest.mark.parametrize("zone", ["UTC", "America/Los_Angeles", "Europe/Paris", "Pacific/Auckland"])
@pytest.mark.parametrize(("hour", "minute"), [(0, 0), (3, 0), (23, 30)])
def test_a_retry_keeps_its_day_past_midnight_and_when_the_clocks_change(zone, hour, minute):
    last_due = run_path(str(REPOSITORY / "jobs/scheduled.py"))["last_due"]
    first = datetime(2026, 1, 1, hour, minute, tzinfo=ZoneInfo(zone))
    for due in (first + timedelta(days=days) for days in range(365)):
        tries = [due.astimezone(UTC) + timedelta(hours=hours) for hours in (0, 1, 12, 22.9)]
        assert {last_due(now, first, ZoneInfo(zone)).date() for now in tries} == {due.date()}


def test_the_cron_job_is_told_its_own_schedule_and_ends_within_a_day():
    spec = yaml.safe_load((REPOSITORY / "cluster/kuberay/nightly.yaml").read_text())["spec"]
    job, (minute, hour, *_) = spec["jobTemplate"], spec["schedule"].split()
    assert f"--at {hour:0>2}:{minute:0>2} --zone {spec.get('timeZone', 'UTC')} " in job["entrypoint"]
    assert (job["backoffLimit"] + 1) * job["activeDeadlineSeconds"] < 23 * 3600


def test_a_dump_that_never_comes_ends_the_wait_with_3(model, tmp_path, out):
    options = ["--at", "03:00", "--wait-hours", 0, tmp_path / "date={day}", "--model", model, "--out", out]
    done = run(sys.executable, REPOSITORY / "jobs/scheduled.py", *options)
    assert (done.returncode, "date=20" in done.stderr, "Waiting" in done.stdout) == (3, True, False), done.stderr
