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
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from uuid import uuid4

from fraudray.data.storage.location import UNFINISHED, Location
from fraudray.data.storage.locks import Confirm, lock_of, locked
from fraudray.errors import FraudrayError

SUCCESS = "_SUCCESS"
RECEIPT = "_files.json"
REPLACED = "_replaced"
# Publishing takes this ending off a file's name. Until then, a glob over the output's parent does not match the file.
STAGED = ".staged"
_COPIES_AT_ONCE = 16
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

    @property
    def result(self) -> Location:
        return self._root / self._plan_id / "result"

    @property
    def done(self) -> Location:
        return self._root / self._plan_id / "done"

    def saved_plan(self) -> dict[str, Any]:
        saved = self._root / "plan.json"
        return saved.read_json() if saved.exists() else {}

    def begin(self, plan: dict[str, Any]) -> None:
        """Keep the work staged for this very plan, and drop any other."""
        if digest_of(self._recovered_plan) != digest_of(plan):
            self._refuse_unless_overwriting()
        self._plan_id = digest_of(plan)
        if digest_of(self.saved_plan()) != self._plan_id:
            self._drop_work()
            (self._root / "plan.json").write_json(plan)

    def divide_as(self, division: Any) -> None:
        """Drop the staged work if it was divided otherwise, so that its parts' names stand for other rows."""
        saved = self.done / "division.json"
        if (saved.read_json() if saved.exists() else None) != division:
            saved.write_json("being dropped")  # so that a crash here does not leave it to be resumed
            self.result.remove()
            self.done.remove()
            saved.write_json(division)

    def publish(self, manifest: str | None = None) -> None:
        """Make the staged result the output. The `manifest` of a result that it replaces is kept."""
        self._confirm_lock()
        self._refuse_unless_replaceable()
        for name in self.out.files():
            if name.startswith(f"{REPLACED}/"):
                (self.result / name).write_bytes((self.out / name).read_bytes())
            elif name == manifest:
                kept = self.result / REPLACED / f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}.json"
                kept.write_bytes((self.out / name).read_bytes())
        for name in self.result.files():
            if name.endswith(UNFINISHED):
                (self.result / name).remove()
        files = sorted({*(name.removesuffix(STAGED) for name in self.result.files()), RECEIPT, SUCCESS})
        (self.result / RECEIPT).write_json({"written_by": "fraudray", "kind": self._kind, "files": files})
        (self.result / SUCCESS).write_bytes(b"")
        ready = {"plan": self._plan_id, "files": files, "replaces": list(self.out.files())}
        (self._root / "ready.json").write_json(ready)
        self._swap(ready)

    def _swap(self, ready: dict[str, Any]) -> None:
        """Put the finished result in the output's place. It is safe to repeat from any point."""
        result = self._root / ready["plan"] / "result"
        if not self.out.is_local:
            (self.out / SUCCESS).remove()
            for name in set(ready["replaces"]) - set(ready["files"]):
                folder = name.partition("/")[0]
                (self.out / (folder if folder in ready["files"] else name)).remove()  # a file may take a folder's name
            self._copy_out(result)
        elif result.exists():
            for staged in list(Path(result.path).glob(f"*{STAGED}")):
                staged.rename(staged.with_suffix(""))
            if self.out.exists():
                Path(self.out.path).rename((self._root / uuid4().hex).path)
            Path(result.path).rename(self.out.path)
        self._drop_work()

    def _copy_out(self, result: Location) -> None:
        """Copy a result's files several at a time, since each mostly waits, and its marker last."""

        def copy(name: str) -> None:
            self._confirm_lock()
            (result / name).copy_to(self.out / name.removesuffix(STAGED))

        names = result.files()
        with ThreadPoolExecutor(_COPIES_AT_ONCE) as threads:
            list(threads.map(copy, [name for name in names if name != SUCCESS]))
        if SUCCESS in names:
            copy(SUCCESS)

    def _drop_work(self) -> None:
        """Delete all that is staged. The records go first, so that half-deleted work is never resumed."""
        for doomed in (self._root / "plan.json", self._root / "ready.json", self._root):
            doomed.remove()

    def recover(self) -> None:
        """Finish an interrupted publishing, and delete the scratch folders of earlier attempts."""
        if (marker := self._root / "ready.json").exists():
            ready = marker.read_json()
            if set(self.out.files()) <= {*ready["files"], *ready["replaces"]}:
                self._recovered_plan = self.saved_plan()
                self._swap(ready)
            marker.remove()
        self.scratch.parent.remove()
        self._refuse_unless_replaceable()
        if not self._recovered_plan:
            self._refuse_unless_overwriting()

    def has_just_published(self, is_this_run: Callable[[dict[str, Any]], bool]) -> bool:
        """Whether all that remained of this run was the publishing, which claiming the folder has finished."""
        return bool(self._recovered_plan) and is_this_run(self._recovered_plan)

    def _refuse_unless_overwriting(self) -> None:
        if not self._overwrite and (self.out / RECEIPT).exists():
            raise FraudrayError(f"{self.out} already holds a result. Pass --overwrite to replace it.")

    def _refuse_unless_replaceable(self) -> None:
        present = {name for name in self.out.files() if name not in _DESKTOP_LITTER}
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
            finished_steps = keep_work and any("/done/" in name for name in root.files())
            (root / "scratch" if finished_steps or (root / "ready.json").exists() else root).remove()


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
