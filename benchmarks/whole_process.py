"""Whole `score` and `train` processes, Ray's start included, with the default model and settings.

The data that it makes stays in OUT, about 10 GB of it, and is used again.

python -m benchmarks.whole_process DATA BASELINES OUT [PART...]
"""

import json
import secrets
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from benchmarks import layouts
from benchmarks.measuring import Run, run, side_by_side

PARTS = ("train", "baselines", "night", "shapes", "nodes", "growth", "stages", "large_baseline", "large_train")
LAST_DAY = "2020-12-30"
SMALL_STORE = {"RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": str(2 << 30)}


@dataclass(frozen=True)
class Bench:
    data: Path
    scripts: Path
    out: Path

    def _fresh(self, name: str) -> Path:
        shutil.rmtree(self.out / name, ignore_errors=True)
        return self.out / name

    def _copies(self, copies: int) -> Path:
        return layouts.enlarged(self.data, self.out, copies)

    def _train(self, rows: Path, model: str = "model") -> Run:
        return run(["-m", "fraudray", "train", rows, "--out", self._fresh(model)])

    def _score(self, rows: Path, *options: object, environment: dict[str, str] | None = None) -> Run:
        places = ["--model", self.out / "model", "--out", self._fresh("scores")]
        return run(["-m", "fraudray", "score", rows, *places, *(options or ["--cold-start"])], environment)

    def _script(self, name: str, rows: Path) -> Run:
        """A baseline starts a plain Ray, which this home and these settings keep off the network."""
        with tempfile.TemporaryDirectory() as home:
            Path(home, "ray_bootstrap_config.yaml").write_text("{}")
            guards = {"HOME": home, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
            return run([self.scripts / name, rows, self._fresh("scores")], guards | {"RAY_TMPDIR": home})

    def _by_its_own_clock(self, module: str, *arguments: object) -> Run:
        done = run(["-m", module, *arguments], {"RAY_AUTH_TOKEN": secrets.token_hex(32)})
        return replace(done, seconds=float(done.output.splitlines()[-1]))

    def train(self) -> None:
        rows = self.data / "sparkov/fraudTrain.parquet"
        plain = partial(self._by_its_own_clock, "benchmarks.reference", rows, self.scripts)
        side_by_side("Training on fraudTrain", {"fraudray": partial(self._train, rows), "LightGBM's fit alone": plain})

    def baselines(self) -> None:
        rows = self.data / "sparkov"
        self._score(rows)  # to fill the compile cache
        works: dict[str, Callable[[], Run]] = {
            "fraudray": partial(self._score, rows),
            "with no compile cache": lambda: self._score(
                rows, environment={"NUMBA_CACHE_DIR": str(self._fresh("jit"))}
            ),
        }
        scripts = {name: partial(self._script, name, rows) for name in ("one_process.py", "textbook_ray.py")}
        trees = (self.out / "model/lightgbm/model.txt").read_text().count("\nTree=")
        side_by_side(f"Scoring 1.89M rows: our {trees} trees, their 400", works | scripts)

    def large_baseline(self) -> None:
        works = {
            "fraudray": partial(self._score, rows := self._copies(10)),
            "with no reasons": partial(self._score, rows, "--cold-start", "--no-reasons"),
            "textbook_ray.py": partial(self._script, "textbook_ray.py", rows),
        }
        side_by_side("Scoring 18.9M rows", works, rounds=5, once="textbook_ray.py")

    def growth(self) -> None:
        works = {
            f"{copies * 1.893:.1f}M rows": partial(self._score, self._copies(copies), environment=SMALL_STORE)
            for copies in (1, 10, 53)
        }
        side_by_side("Scoring with a 2 GiB object store", works, rounds=1)

    def stages(self) -> None:
        """What the sizing table rests on."""
        for name, copies, options in (
            ("All scored", 10, ["--cold-start"]),
            ("Mostly history", 53, ["--date", LAST_DAY]),
        ):
            self._score(self._copies(copies), *options)
            manifest = json.loads((self.out / "scores/_manifest.json").read_text())
            written = sum(file.stat().st_size for file in (self.out / "scores").glob("*.parquet"))
            counts = {key: manifest[key] for key in ("rows_scored", "history_rows")}
            print(name, counts, manifest["timings"], f"{written / counts['rows_scored']:.0f} bytes a score", flush=True)

    def night(self) -> None:
        archive, month = layouts.daily(self.data, self.out)
        night = max(archive.iterdir()).name
        works = {
            f"{len(list(days.iterdir()))} daily files": partial(self._score, days / night, "--history", days)
            for days in (month, archive)
        }
        side_by_side("Scoring one night", works, rounds=5)

    def shapes(self) -> None:
        works = {name: partial(self._score, rows) for name, rows in layouts.shapes(self.data, self.out).items()}
        side_by_side("Scoring 7.6M rows", works, rounds=1)

    def nodes(self) -> None:
        arguments = [self.out / "model", self._fresh("scores"), *sorted(self._copies(10).iterdir())]
        works = {
            f"{nodes} node(s) on {cores} core(s)": partial(
                self._by_its_own_clock, "benchmarks.nodes", nodes, cores, *arguments
            )
            for nodes, cores in ((2, 2), (1, 2), (1, 1))
        }
        side_by_side("Scoring 18.9M rows, one CPU a node, without start-up", works, rounds=5)

    def large_train(self) -> None:
        side_by_side("Training on 18.9M rows", {"fraudray": partial(self._train, self._copies(10), "large")}, rounds=1)


def main(bench: Bench, parts: Iterable[str]) -> None:
    """The others need the model that `train` leaves."""
    for part in parts:
        getattr(bench, part)()


if __name__ == "__main__":
    main(Bench(*(Path(path).resolve() for path in sys.argv[1:4])), sys.argv[4:] or PARTS)
