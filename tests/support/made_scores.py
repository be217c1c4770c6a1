"""Folders of made-up scores, in the form that `score` writes, to try `evaluate` without a model or Ray."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fraudray import Spec
from fraudray.data.reading.listing import list_files
from fraudray.data.reading.source import inspect_all
from fraudray.data.storage.publishing import SUCCESS
from fraudray.scoring.manifest import MANIFEST, ScoreManifest

THRESHOLD = 0.5


def write_scores(
    out: Path, dump: Path, spec: Spec, scores: pd.DataFrame, model: str = "first", trained_until: str = "2025-01-01"
) -> None:
    """`scores` has the spec's id and time, `score`, and perhaps `shadow_score`. Its index is the row in `dump`."""
    [source] = inspect_all(list_files(dump).files, spec)
    columns = scores.drop(columns=spec.time).assign(source_row=scores.index, alert=scores["score"] >= THRESHOLD)
    table = pa.Table.from_pandas(columns, preserve_index=False)
    table = table.append_column("source_file", pa.repeat(str(source), len(table)))
    out.mkdir(parents=True)
    for part in range(2):
        pq.write_table(table.take(np.arange(part, len(table), 2)), out / f"part-{part:05}.parquet")
    first, last = (pd.Timestamp(time).value // 1000 for time in scores[spec.time].agg(["min", "max"]))
    training = {"first_time": 0, "last_time": pd.Timestamp(trained_until).value // 1000 - 1, "files": []}
    manifest = ScoreManifest.model_validate(
        {"model_id": model, "model": {"name": "lightgbm", "spec": spec.model_dump(), "training": training}}
        | {"options": {"threshold": THRESHOLD, "keep": []}, "inputs": [source.fingerprint()], "history": []}
        | {"rows_read": len(table), "rows_scored": len(table), "alerts": int(columns["alert"].sum())}
        | {"first_time": first, "last_time": last, "created": pd.Timestamp.now("UTC").isoformat()}
        | {"rows_rejected": 0, "history_rows": 0, "partitions": 2, "partitions_resumed": 0, "code_version": ""}
        | {"rejects": [], "warnings": [], "command": [], "nodes": [], "timings": {}}
    )
    (out / MANIFEST).write_text(manifest.model_dump_json())
    (out / SUCCESS).touch()
