"""Output folders appear whole or not at all, and replace only what fraudray itself wrote.

Work is staged in `.NAME.staging` beside the folder `NAME`:

    plan.json       what the staged work belongs to; a rerun with the same plan carries on
    PLAN_ID/result  the folder to be
    PLAN_ID/done    records of finished steps
    scratch/        what one attempt alone needs
    ready.json      the result is complete, so publishing must be finished
"""

import errno
import hashlib
import json
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from uuid import uuid4

from fraudray.data.storage.location import UNFINISHED, Location
from fraudray.data.storage.locks import Confirm, lock_of, locked
from fraudray.data.storage.overlap import overlapped, writing_behind
from fraudray.errors import FraudrayError

SUCCESS = "_SUCCESS"
RECEIPT = "_files.json"
REPLACED = "_replaced"
# Publishing takes this ending off a file's name. Until then, a glob over the output's parent does not match the file.
STAGED = ".staged"
_PLAN, _READY = "plan.json", "ready.json"
_DESKTOP_LITTER = (".DS_Store", "Thumbs.db")


def digest_of(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


class Staging:
    """The place where a claimed folder's result is built, and from which it is published."""

    def __init__(self, out: Location, kind: str, overwrite: bool, confirm_lock: Confirm) -> None:
        self.out, self._kind, self._confirm_lock = out, kind, confirm_lock
        self._root = out.parent / f".{out.name}.staging"
        self._plan_id = ""
        self.lock = lock_of(out)  # exists for as long as the claim does
        self.scratch = self._root / "scratch" / uuid4().hex
        self._overwrite = overwrite
        # The plan of a run that was interrupted while publishing, and that this claim has completed.
        self._recovered_plan: dict[str, Any] = {}
        # Nobody else changes these under the lock, so an object store is asked only once.
        self._saved_plan: dict[str, Any] = {}
        self._has_work = self._has_result = False

    @property
    def result(self) -> Location:
        return self._root / self._plan_id / "result"

    @property
    def done(self) -> Location:
        return self._root / self._plan_id / "done"

    def saved_plan(self) -> dict[str, Any]:
        return self._saved_plan

    def begin(self, plan: dict[str, Any]) -> None:
        """Keep the work staged for this very plan, and drop any other."""
        if digest_of(self._recovered_plan) != digest_of(plan):
            self._refuse_unless_overwriting()
        self._plan_id = digest_of(plan)
        if digest_of(self._saved_plan) != self._plan_id:
            if self._has_work:
                self._drop_work()
            (self._root / _PLAN).write_json(plan)
            self._saved_plan, self._has_work = json.loads(json.dumps(plan)), True

    def divide_as(self, division: Any) -> None:
        """Drop the staged work if it was divided otherwise, so that its parts' names stand for other rows."""
        saved, before = self.done / "division.json", None
        with suppress(FileNotFoundError):
            before = saved.read_json()
        if before != division:
            saved.write_json("being dropped")  # so that a crash here does not leave it to be resumed
            self.result.remove()
            self.done.remove()
            saved.write_json(division)

    def publish(self, manifest: str | None = None) -> None:
        """Make the staged result the output. The `manifest` of a result that it replaces is kept."""
        self._confirm_lock()
        staged, present = self._list(self.result, self.out)
        self._refuse_unless_replaceable(present)
        kept = {name: name for name in present if name.startswith(f"{REPLACED}/")}
        if manifest in present:
            kept[f"{REPLACED}/{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}.json"] = manifest
        unfinished = {name for name in staged if name.endswith(UNFINISHED)}
        names = {*staged, *kept, RECEIPT, SUCCESS} - unfinished
        files = sorted({name.removesuffix(STAGED) for name in names})
        with writing_behind():
            for name, old_name in kept.items():
                (self.result / name).write_bytes((self.out / old_name).read_bytes())
            for name in unfinished:
                (self.result / name).remove_file()
            (self.result / RECEIPT).write_json({"written_by": "fraudray", "kind": self._kind, "files": files})
            (self.result / SUCCESS).write_bytes(b"")
        ready = {"plan": self._plan_id, "files": files, "replaces": present}
        (self._root / _READY).write_json(ready)
        self._swap(ready, names)

    def _list(self, *folders: Location) -> list[list[str]]:
        return [list(files) for files in overlapped(Location.files, folders, self.out.at_once)]

    def _swap(self, ready: dict[str, Any], names: Collection[str]) -> None:
        """Put the finished result, with the files `names`, in the output's place. It is safe to repeat."""
        result = self._root / ready["plan"] / "result"
        if not self.out.is_local:
            if SUCCESS in ready["replaces"]:
                (self.out / SUCCESS).remove_file()
            gone = {name: name.partition("/")[0] for name in set(ready["replaces"]) - set(ready["files"])}
            # A file may take a folder's name.
            doomed = {self.out / (folder if folder in ready["files"] else name) for name, folder in gone.items()}
            list(overlapped(Location.remove, doomed))
            self._copy_out(result, names)
        elif result.exists():
            for staged in list(Path(result.path).glob(f"*{STAGED}")):
                staged.rename(staged.with_suffix(""))
            if self.out.exists():
                Path(self.out.path).rename((self._root / uuid4().hex).path)
            Path(result.path).rename(self.out.path)
        self._has_result = True
        self._drop_work()

    def _copy_out(self, result: Location, names: Collection[str]) -> None:
        """Copy a result's files several at a time, since each mostly waits, and its marker last."""

        def copy(name: str) -> None:
            self._confirm_lock()
            (result / name).copy_to(self.out / name.removesuffix(STAGED))

        list(overlapped(copy, sorted(set(names) - {SUCCESS})))
        if SUCCESS in names:
            copy(SUCCESS)

    def _drop_work(self) -> None:
        """Delete all that is staged. The records go first, so that half-deleted work is never resumed."""
        list(overlapped(Location.remove_file, (self._root / _PLAN, self._root / _READY), self.out.at_once))
        self._root.remove_folder()
        self._saved_plan, self._has_work = {}, False

    def recover(self) -> None:
        """Finish an interrupted publishing, and delete the scratch folders of earlier attempts."""
        staged, present = self._list(self._root, self.out)
        self._saved_plan = (self._root / _PLAN).read_json() if _PLAN in staged else {}
        self._has_work, self._has_result = bool(staged), RECEIPT in present
        if any(name.startswith("scratch/") for name in staged):
            self.scratch.parent.remove_folder()
        if _READY in staged:
            ready = (self._root / _READY).read_json()
            if set(present) <= {*ready["files"], *ready["replaces"]}:
                self._recovered_plan = self._saved_plan
                self._swap(ready, (self._root / ready["plan"] / "result").files())
                present = list(self.out.files())
            (self._root / _READY).remove_file()
        self._refuse_unless_replaceable(present)
        if not self._recovered_plan:
            self._refuse_unless_overwriting()

    def has_just_published(self, is_this_run: Callable[[dict[str, Any]], bool]) -> bool:
        """Whether all that remained of this run was the publishing, which claiming the folder has finished."""
        return bool(self._recovered_plan) and is_this_run(self._recovered_plan)

    def _refuse_unless_overwriting(self) -> None:
        if not self._overwrite and self._has_result:
            raise FraudrayError(f"{self.out} already holds a result. Pass --overwrite to replace it.")

    def _refuse_unless_replaceable(self, files: Iterable[str]) -> None:
        present = {name for name in files if name not in _DESKTOP_LITTER}
        receipt: dict[str, Any] = {}
        with suppress(OSError, ValueError):
            receipt = (self.out / RECEIPT).read_json() if RECEIPT in present else {}
        ours = receipt.get("files", []) if receipt.get("kind") == self._kind else []
        if foreign := sorted(present - set(ours)):
            raise FraudrayError(
                f"{self.out} holds '{foreign[0]}', which fraudray did not write as {self._kind}, so not even "
                "--overwrite will replace it. Choose a new or empty folder."
            )

    def leave(self, keep_work: bool) -> None:
        """Delete the scratch folder, and the rest too unless a rerun could resume it."""
        root = replace(self._root, hurried=True)  # the store may be why the run is ending
        with suppress(OSError, FraudrayError):
            self._confirm_lock()
            if (staged := root.files()) or root.is_local:
                finished_steps = keep_work and any("/done/" in name for name in staged)
                (root / "scratch" if finished_steps or _READY in staged else root).remove_folder()


@contextmanager
def claim(out: Location, kind: str, overwrite: bool, inputs: Iterable[Location] = ()) -> Iterator[Staging]:
    """Take the sole right to write `out`, refusing before any long work if that could lose something."""
    out = out.resolved()
    _refuse_unfit(out, inputs)
    with ExitStack() as stack:
        try:
            staging = Staging(out, kind, overwrite, stack.enter_context(locked(out)))
            staging.recover()
        except OSError as error:
            raise FraudrayError(f"Cannot write {out}, or stage it in {out.parent}: {error}") from None
        try:
            yield staging
        except SystemExit:
            raise  # SIGKILL follows SIGTERM within seconds, so the lock goes now and the next run deletes the scratch
        except BaseException as error:
            staging.leave(keep_work=True)
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise FraudrayError(
                    f"The disk of {out} is full. Free some space and run the same command to resume."
                ) from None
            raise
        staging.leave(keep_work=False)


def _refuse_unfit(out: Location, inputs: Iterable[Location]) -> None:
    for source in inputs:
        if out.holds(source):
            raise FraudrayError(f"--out {out} holds the input {source}. Choose another folder.")
        if source.holds(out) and not out.name.startswith(("_", ".")):
            raise FraudrayError(f"--out {out} lies inside the input {source}. Choose a folder outside it.")
    if out.is_file():
        raise FraudrayError(f"--out {out} is a file. Name a folder.")
    is_root = os.path.ismount(out.path) or out.path == str(Path.cwd()) if out.is_local else "/" not in out.path
    if is_root:
        raise FraudrayError(f"--out {out} cannot be replaced as a whole. Name a folder inside it.")
