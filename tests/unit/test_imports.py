"""What each process loads. A library costs every worker of every job up to a second."""

import shutil
import sys

import pytest

from fraudray.runtime.preloading import READING, SCORING
from tests.support.helpers import FIXTURES, REPOSITORY, run

ARRAYS = {"numpy", "pyarrow", "pandas", "numba", "pydantic"}
HEAVY = ARRAYS | {"ray", "ray.data", "ray.train", "ray.tune", "duckdb", "jinja2", "scipy.sparse", "scipy.stats"}
HEAVY |= {"sklearn", "lightgbm", "xgboost", "torch", "optuna", "mlflow", "polars", "deltalake", "pyiceberg"}
SCORE_A_ROW = (
    "import numpy, fraudray.scoring.setup as setup\n"
    f"model = setup.open_model({str(FIXTURES / 'format-1/model')!r})[0]\n"
    "model.scores(numpy.zeros((1, len(model.manifest.features.names))))"
)
STAGES = {
    "the command line": ("import fraudray.api.cli", set()),
    "a reading worker": (f"import {', '.join(READING.workers)}", ARRAYS),
    "a scoring worker": (f"import {', '.join(SCORING.workers)}\n{SCORE_A_ROW}", ARRAYS | {"ray", "ray.data"}),
    "score": (f"import fraudray.api.score, {', '.join(SCORING.driver)}", ARRAYS | {"ray", "ray.data", "jinja2"}),
    "explain": ("import fraudray.api.explain", ARRAYS | {"jinja2"}),
}


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_loads_only_its_libraries(stage):
    program, allowed = STAGES[stage]
    done = run(sys.executable, "-c", f"{program}\nimport sys; print(*sys.modules)")
    assert done.returncode == 0, done.stderr
    assert set(done.stdout.split()) & HEAVY <= allowed


def test_uploaded_code_is_compiled_once_wherever_it_is_unpacked(tmp_path):
    program = (
        "import numpy; from fraudray.data.reading.formats.line_splits import _count_records as count\n"
        "count(numpy.zeros(0, 'u1')); print(len(count.stats.cache_hits))"
    )
    hits = []
    for job in "ab":
        folder = tmp_path / job / "working_dir_files"
        shutil.copytree(REPOSITORY / "fraudray", folder / "fraudray", ignore=shutil.ignore_patterns("*.nb?"))
        hits += run(sys.executable, "-c", program, cwd=folder, env={"NUMBA_CACHE_DIR": str(tmp_path)}).stdout.split()
    assert hits == ["0", "1"]
