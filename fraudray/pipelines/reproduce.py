"""`reproduce`: a paper's experiments, under its own protocol and without leaks. It never yields a model."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from fraudray.errors import FraudrayError, suggestion
from fraudray.experiments.design import refuse_untaken
from fraudray.experiments.feature_store import FeatureStore
from fraudray.extras import require_extras
from fraudray.pipelines.compare import REPORT, RESULTS, CompareResult
from fraudray.pipelines.comparing import Comparison
from fraudray.pipelines.equipment import Equipment
from fraudray.pipelines.session import output_folder
from fraudray.pipelines.tally import DEFAULT_MAX_REJECTS
from fraudray.pipelines.tasks import Progress, no_progress, run_tasks
from fraudray.pipelines.training_rows import LabelledData
from fraudray.pipelines.trials import Bench
from fraudray.reading.listing import Listed, Paths, list_files
from fraudray.reading.source import detect_spec
from fraudray.reports.study import render_study
from fraudray.specs import Spec, load_spec
from fraudray.storage.location import Location, PathArg
from fraudray.studies import STUDIES
from fraudray.studies.protocols import sampled
from fraudray.studies.study import Experiment, Study
from fraudray.studies.tables import findings, three_columns

_HELD_OUT = (
    "Under both protocols the last tenth of the training rows is held out to stop the training, or more where it "
    "takes more to hold 50 frauds."
)


def reproduce(
    study: str,
    data: Paths,
    *,
    out: PathArg,
    quick: bool = False,
    spec: Spec | PathArg | None = None,
    settings: Mapping[str, Any] | None = None,
    cpus: int = 1,
    gpus: int = 0,
    overwrite: bool = False,
    address: str | None = None,
    verbose: bool = False,
    progress: Progress = no_progress,
) -> CompareResult:
    """Run a study on each data set in `data`, and write results.json and report.html in `out`."""
    if (name := study.strip().lower().replace("_", "-")) not in STUDIES:
        raise FraudrayError(f"There is no study '{study}'; {suggestion(name, STUDIES)}")
    chosen, settings, folder, listing = STUDIES[name](quick), dict(settings or {}), output_folder(out), list_files(data)
    refuse_untaken([entrant.model for one in chosen.experiments for entrant in one.entrants], settings)
    require_extras(chosen.protocol.extras, f"The study {name}")
    by_spec: defaultdict[Spec, list[Listed]] = defaultdict(list)
    for file in listing.files:
        by_spec[detect_spec([file]) if spec is None else load_spec(spec)].append(file)
    sets = [
        LabelledData.checked(replace(listing, files=by_spec[its_spec]), its_spec, None, None, DEFAULT_MAX_REJECTS)
        for its_spec in sorted(by_spec, key=lambda one: one.name != chosen.spec)
    ]
    if not all(labelled.spec.time for labelled in sets):
        raise FraudrayError("A study's leak-free column is split by time, so it needs a spec with a 'time' column.")
    comparisons = [_comparison(chosen, one, leaky, settings) for one in chosen.experiments for leaky in (True, False)]
    equipment = Equipment.checked([member for one in comparisons for member in one.members()], 1, gpus, cpus)
    if equipment.workers > 1:
        raise FraudrayError("Each of a study's runs takes one GPU at most. Give --gpus 1; runs share out the rest.")

    with equipment.staged(folder, "a study", overwrite, listing.locations, address, verbose, progress) as staging:
        staging.begin(
            {"comparisons": list(map(asdict, comparisons)), "quick": quick, "data": [one.plan for one in sets]}
        )
        results: dict[str, Any] = {
            "study": name,
            "subject": chosen.subject,
            "protocol": chosen.protocol.description,
            "notes": [*chosen.notes, _HELD_OUT, *(f"Changed with --set: {k}={v}." for k, v in settings.items())],
            "reductions": list(chosen.reductions),
            "warnings": [],
            "experiments": [],
            "exhibits": {},
        }
        for labelled in sets:
            _Reproduction(chosen, labelled, settings, equipment, results, progress).run(
                staging.scratch / labelled.spec.name, staging.done / labelled.spec.name
            )
        results["warnings"] = list(dict.fromkeys(results["warnings"]))
        (staging.result / RESULTS).write_json(results)
        (staging.result / REPORT).write_bytes(render_study(results).encode())
        staging.publish(RESULTS)
    return CompareResult(str(folder), results, results["warnings"])


def _comparison(
    study: Study, experiment: Experiment, leaky: bool, settings: Mapping[str, Any], label_delay: int = 0
) -> Comparison:
    entrants = study.entrants(experiment, leaky, settings)
    return Comparison(entrants, experiment.design(leaky, label_delay), at_half=leaky, search="random", tuning_folds=1)


@dataclass(frozen=True)
class _Reproduction:
    """One data set's part, which it adds to `results`."""

    study: Study
    data: LabelledData
    settings: Mapping[str, Any]
    equipment: Equipment
    results: dict[str, Any]
    progress: Progress

    def run(self, scratch: Location, done: Location) -> None:
        stores: dict[Spec, dict[bool, FeatureStore]] = {}
        for number, experiment in enumerate(self.study.experiments):
            if (spec := experiment.features(self.data.spec)) not in stores:
                stores[spec] = self._stores(spec, scratch / str(number))
            if spec.name != self.study.spec:
                experiment = replace(experiment, figures={})
            title, both = f"{experiment.title}, on {spec.name}", []
            for leaky, store in stores[spec].items():
                stage = f"{title}, {'leaky' if leaky else 'leak-free'}"
                comparison = _comparison(self.study, experiment, leaky, self.settings, spec.label_delay_span)
                progress = partial(self._within, stage)
                both.append(comparison.run(store, Bench(self.equipment), done / f"{number}-{leaky}", progress))
                self.results["warnings"] += [
                    f"{stage}: {name} failed: {why}" for name, why in both[-1]["failed"].items()
                ]
            self.results["experiments"].append(
                {
                    "title": title,
                    "table": three_columns(experiment, *both),
                    "findings": findings(experiment, *both),
                    "paper_protocol": both[0],
                    "leak_free": both[1],
                }
            )

    def _within(self, stage: str, step: str, done: int, total: int) -> None:
        self.progress(f"{stage}: {step}", done, total)

    def _stores(self, spec: Spec, scratch: Location) -> dict[bool, FeatureStore]:
        """By whether they leak."""
        rows, study = replace(self.data, spec=spec).build(scratch, self.equipment.families, self.progress), self.study

        def prepare(store: FeatureStore) -> tuple[FeatureStore, FeatureStore, dict[str, Any]]:
            store = sampled(store, study.most_rows)
            return study.protocol.applied_to(store), store, study.exhibits(store, rows.features)

        [(leaky, leak_free, exhibits)] = run_tasks(
            prepare, [rows.store], "Applying the paper's protocol", self.progress
        )
        self.results["warnings"] += rows.warnings
        self.results["exhibits"] = exhibits | self.results["exhibits"]
        return {True: leaky, False: leak_free}
