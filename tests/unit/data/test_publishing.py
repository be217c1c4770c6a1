"""Output folders: whole or absent, and never at the cost of someone else's file."""

import shutil
from pathlib import Path

import pytest

from fraudray import FraudrayError
from fraudray.data.storage.location import Location
from fraudray.data.storage.publishing import Staging, claim
from fraudray.data.storage.redaction import without_secrets
from fraudray.runtime.signals import Terminated


class KilledError(BaseException):
    pass


def publish(out, text, overwrite=False, kind="scores", inputs=()):
    with claim(Location.parse(out), kind, overwrite, map(Location.parse, inputs)) as staging:
        staging.begin({"text": text})
        (staging.result / "manifest").write_bytes(text.encode())
        (staging.result / f"only-{text}").write_bytes(b"")
        staging.publish("manifest")


def test_overwriting_replaces_the_result_and_keeps_its_manifests(out):
    out.mkdir()
    publish(out, "first")
    with pytest.raises(FraudrayError, match="--overwrite"):
        publish(out, "second")
    publish(out, "second", overwrite=True)
    publish(out, "third", overwrite=True)
    assert [path.name for path in out.glob("only-*")] == ["only-third"]
    assert [path.read_text() for path in sorted(out.glob("_replaced/*"))] == ["first", "second"]
    assert list(out.parent.iterdir()) == [out]


@pytest.mark.parametrize("ours", [None, "scores", "a model"])
def test_a_folder_with_anything_else_in_it_is_never_replaced(ours, out):
    publish(out, "first", kind=ours) if ours else out.mkdir()
    precious = out / ("manifest" if ours == "a model" else "notes.txt")
    precious.write_text("mine")
    with pytest.raises(FraudrayError, match="did not write"):
        publish(out, "second", overwrite=True)
    assert precious.read_text() == "mine"


def test_inputs_are_never_replaced_or_added_to(out, tmp_path):
    publish(out, "first")
    (tmp_path / "link").symlink_to(out)
    for source in (out, tmp_path / "link" / "manifest", tmp_path):
        with pytest.raises(FraudrayError, match="the input"):
            publish(out, "second", overwrite=True, inputs=[source])


def test_two_runs_cannot_share_a_folder(out):
    with claim(Location.parse(out), "scores", False), pytest.raises(FraudrayError, match="Another run"):
        publish(out, "second")
    publish(out, "second")


def test_a_failed_run_leaves_the_old_result_and_its_own_finished_steps(out):
    def fail_after_one_step(plan):
        with pytest.raises(KilledError), claim(Location.parse(out), "scores", True) as staging:
            staging.begin(plan)
            steps = list(staging.done.files())
            (staging.done / "step").write_bytes(b"")
            raise KilledError
        return steps

    publish(out, "first")
    assert [fail_after_one_step({"n": n}) for n in (1, 1, 2)] == [[], ["step"], []]
    assert (out / "manifest").read_text() == "first"


@pytest.mark.parametrize("renames", [0, 1, 2])
def test_the_next_run_completes_an_interrupted_swap(renames, out, monkeypatch):
    publish(out, "first")
    rename, done = Path.rename, []

    def rename_until_killed(path, target):
        if len(done) < renames:
            done.append(rename(path, target))
        if len(done) == renames:
            raise KilledError

    with monkeypatch.context() as patch, pytest.raises(KilledError):
        patch.setattr(Path, "rename", rename_until_killed)
        patch.setattr(Staging, "leave", lambda *_, **__: None)
        publish(out, "second", overwrite=True)
    with claim(Location.parse(out), "scores", False) as staging:
        assert staging.has_just_published(lambda plan: plan == {"text": "second"})
        with pytest.raises(FraudrayError, match="--overwrite"):
            staging.begin({"text": "third"})
    assert (out / "manifest").read_text() == "second"
    assert (out / "_SUCCESS").exists()


@pytest.mark.parametrize("uri", ["s3://key:se/cr+et@bucket/a?endpoint_override=host:1&scheme=http", "s3://bucket/a"])
def test_keys_are_taken_out_of_uris(uri):
    assert without_secrets(f"--out={uri}") == "--out=s3://bucket/a"


def test_sigterm_releases_the_lock_and_leaves_the_scratch_to_the_run_that_resumes(out):
    with pytest.raises(Terminated), claim(Location.parse(out), "scores", False) as stopped:
        stopped.begin({"n": 1})
        (stopped.done / "step").write_bytes(b"")
        (stopped.scratch / "spill").write_bytes(b"")
        raise Terminated
    assert stopped.scratch.exists() and not stopped.lock.exists()
    with claim(Location.parse(out), "scores", False) as staging:
        staging.begin({"n": 1})
        assert list(staging.done.files()) == ["step"]
        assert not stopped.scratch.exists()


def test_work_that_was_being_deleted_is_not_resumed(out, monkeypatch):
    def terminate(path):
        raise Terminated

    with pytest.raises(Terminated), monkeypatch.context() as patch, claim(Location.parse(out), "scores", True) as first:
        first.begin({"n": 1})
        (first.done / "step").write_bytes(b"")
        patch.setattr(shutil, "rmtree", terminate)
        first.publish()
    with claim(Location.parse(out), "scores", True) as staging:
        staging.begin({"n": 1})
        assert not staging.done.files()
