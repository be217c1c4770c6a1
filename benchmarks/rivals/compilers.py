"""Other forest compilers on one core, in the environment of peers.txt. Prints each one's seconds as JSON.

python -m benchmarks.rivals.compilers FOLDER
"""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.speed.measuring import median_seconds

Predict = Callable[[], np.ndarray]  # of rows that are already in the form that it likes best


def with_lleaves(model: Path, rows: np.ndarray) -> Predict:
    import lleaves

    compiled = lleaves.Model(model_file=str(model))
    compiled.compile(cache=str(model.with_suffix(".o")))
    return partial(compiled.predict, rows.astype(np.float64), n_jobs=1)


def with_tl2cgen(model: Path, rows: np.ndarray) -> Predict:
    import tl2cgen
    import treelite

    if not (library := model.with_suffix(".so")).exists():
        forest = treelite.frontend.load_lightgbm_model(str(model))
        tl2cgen.export_lib(forest, "gcc", library, {"parallel_comp": 8, "quantize": 1}, options=["-march=native"])
    predictor = tl2cgen.Predictor(library, nthread=1)
    return partial(predictor.predict, tl2cgen.DMatrix(rows.astype(np.float64)))


def with_onnx(model: Path, rows: np.ndarray) -> Predict:
    import lightgbm
    import onnxmltools
    import onnxruntime
    from onnxmltools.convert.common.data_types import FloatTensorType

    inputs = [("rows", FloatTensorType([None, rows.shape[1]]))]
    graph = onnxmltools.convert_lightgbm(lightgbm.Booster(model_file=model), initial_types=inputs, zipmap=False)
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    return lambda: session.run(["probabilities"], {"rows": rows})[0][:, 1]


def main(folder: Path) -> None:
    rows, expected = np.load(folder / "rows.npy"), 1 / (1 + np.exp(-np.load(folder / "lightgbm.npy")))
    seconds = {}
    for name, build in {"lleaves": with_lleaves, "TL2cgen": with_tl2cgen, "ONNX Runtime": with_onnx}.items():
        predict = build(folder / "lightgbm.txt", rows)
        assert np.mean(np.abs(predict().ravel() - expected)) < 1e-5, name
        seconds[name] = median_seconds(predict)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
