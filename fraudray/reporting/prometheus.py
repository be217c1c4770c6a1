"""`_metrics.prom`: a scoring run in Prometheus's text format."""

from datetime import datetime
from typing import Any

_Samples = list[tuple[dict[str, str], float]]


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def prometheus_text(manifest: dict[str, Any], out: str) -> str:
    """A run's gauges. Each series names the folder `out`, since a collector refuses one that is in two files."""

    def unlabelled(value: float) -> _Samples:
        return [({}, value)]

    def by_feature(key: str) -> _Samples:
        return [({"feature": name}, row[key]) for name, row in drift["features"].items() if key in row]

    gauges = {
        "rows": ("Input rows, by outcome.", [({"outcome": k}, manifest[f"rows_{k}"]) for k in ("scored", "rejected")]),
        "alerts": ("Rows that are alerts.", unlabelled(manifest["alerts"])),
        "duration_seconds": ("How long the run took.", unlabelled(manifest["timings"]["total_seconds"])),
        "finished_timestamp_seconds": (
            "When it ended.",
            unlabelled(datetime.fromisoformat(manifest["created"]).timestamp()),
        ),
    }
    if manifest["cases"] is not None:
        gauges["cases"] = "Cases to review.", unlabelled(manifest["cases"])
    if rules := manifest["rules"]:
        gauges["policy_info"] = (
            "The digest of the policy's rules and lists.",
            [({"digest": manifest["policy_digest"]}, 1)],
        )
        counts = [({"rule": count["rule"] or "", "action": count["action"]}, count["rows"]) for count in rules]
        gauges["rule_rows"] = "Rows that each rule decided. The rule is empty for `otherwise`.", counts
    if shadow := manifest["shadow"]:
        gauges["shadow_failed"] = "Whether the shadow model failed.", unlabelled(int(bool(shadow["error"])))
    if drift := manifest["drift"]:
        gauges |= {
            "drift_warnings": ("Kinds of change from the training profile.", unlabelled(len(drift["changes"]))),
            "score_psi": ("Population stability index of the scores.", unlabelled(drift["scores_psi"])),
            "feature_psi": ("Population stability index of each feature.", by_feature("psi")),
            "feature_missing_ratio": ("Share of rows where a feature is missing.", by_feature("missing")),
            "feature_unseen_ratio": ("Share of rows with a rare or unseen category.", by_feature("unseen")),
        }
        for name, key, text in (
            ("alert_ratio", "alert_rate", "Share of rows that reach the model's own threshold."),
            ("rows_a_day", "rows_a_day", "Rows on a typical day."),
        ):
            gauges[name] = text, [({"of": "run"}, drift[key]), ({"of": "training"}, drift[f"usual_{key}"])]
    lines = []
    for name, (text, samples) in gauges.items():
        lines += [f"# HELP fraudray_{name} {text}", f"# TYPE fraudray_{name} gauge"]
        for labels, value in samples:
            labels = {"model": manifest["model_id"], "out": out} | labels
            listed = ",".join(f"{key}={_quoted(text)}" for key, text in labels.items())
            lines.append(f"fraudray_{name}{{{listed}}} {value}")
    return "\n".join(lines) + "\n"
