"""A study's experiments, each run as two comparisons: under the paper's protocol, and without leaks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from fraudray.arguments import Progress
from fraudray.config.options.training import LabelledDataOptions, ReproduceOptions
from fraudray.config.specs import Spec, load_spec
from fraudray.data.reading.listing import Listed, list_files
from fraudray.data.reading.source import detect_spec
from fraudray.data.storage.publishing import Staging
from fraudray.errors import FraudrayError, suggestion
from fraudray.extras import require_extras
from fraudray.features.feature_set import FeatureSet
from fraudray.runtime.tasks import run_tasks
from fraudray.training.comparing import Comparison
from fraudray.training.experiments.design import refuse_untaken
from fraudray.training.experiments.feature_store import FeatureStore
from fraudray.training.papers import STUDIES
from fraudray.training.papers.protocols import sampled
from fraudray.training.papers.study import Experiment, Study
from fraudray.training.papers.tables import findings, three_columns
from fraudray.training.resources import TrainingResources
from fraudray.training.rows import LabelledData, TrainingRows
from fraudray.training.trials import Workspace

_HELD_OUT = (
    "Under both protocols the last tenth of the training rows is held out to stop the training, or more where it "
    "takes more to hold 50 frauds."
)


@dataclass(frozen=True)
class StudyPlan:
    """A study, the settings that the user has changed, and the data sets to run it on, the paper's own first."""

    name: str
    study: Study
    settings: Mapping[str, Any]
    data_sets: Sequence[LabelledData]

    @classmethod
    def checked(cls, options: ReproduceOptions) -> "StudyPlan":
        if (name := options.study.strip().lower().replace("_", "-")) not in STUDIES:
            raise FraudrayError(f"There is no study '{options.study}'; {suggestion(name, STUDIES)}")
        if options.gpus > 1:
            raise FraudrayError("Each of a study's runs takes one GPU at most. Give --gpus 1; runs share out the rest.")
        study, settings, listing = STUDIES[name](options.quick), options.settings or {}, list_files(options.data)
        refuse_untaken(
            [candidate.model for experiment in study.experiments for candidate in experiment.candidates], settings
        )
        require_extras(study.protocol.extras, f"The study {name}")
        by_spec: defaultdict[Spec, list[Listed]] = defaultdict(list)
        for file in listing.files:
            by_spec[detect_spec([file]) if options.spec is None else load_spec(options.spec)].append(file)
        data_sets = [
            LabelledData.checked(LabelledDataOptions(options.data, spec=spec), replace(listing, files=by_spec[spec]))
            for spec in sorted(by_spec, key=lambda experiment: experiment.name != study.spec)
        ]
        if not all(data.spec.time for data in data_sets):
            raise FraudrayError("A study's leak-free column is split by time, so it needs a spec with a 'time' column.")
        return cls(name, study, settings, data_sets)

    @property
    def comparisons(self) -> list[Comparison]:
        return [self._comparison(experiment, leaky) for experiment in self.study.experiments for leaky in (True, False)]

    def _comparison(self, experiment: Experiment, leaky: bool, label_delay: int = 0) -> Comparison:
        candidates, design = (
            self.study.candidates(experiment, leaky, {"refit": False, **self.settings}),
            experiment.design(leaky, label_delay),
        )
        return Comparison(candidates, design, at_half=leaky, search="random", tuning_folds=1)

    def run(self, resources: TrainingResources, staging: Staging, progress: Progress) -> dict[str, Any]:
        """Run every experiment on every data set, and return the content of results.json."""
        experiments = []
        warnings: list[str] = []
        exhibits: dict[str, Any] = {}
        for data in self.data_sets:
            stores: dict[Spec, dict[bool, FeatureStore]] = {}
            features: dict[Spec, FeatureSet] = {}
            for number, experiment in enumerate(self.study.experiments):
                key = f"{data.spec.name}/{number}"
                if (spec := experiment.features(data.spec)) not in stores:
                    # No sample is drawn, since the papers resample whole tables.
                    rows = replace(data, spec=spec).build(staging.scratch / key, resources.families, None, progress)
                    [(stores[spec], shown)] = run_tasks(
                        self._prepare, [rows], "Applying the paper's protocol", progress
                    )
                    features[spec] = rows.features
                    warnings, exhibits = warnings + rows.warnings, shown | exhibits
                title, both = f"{experiment.title}, on {spec.name}", []
                for leaky, store in stores[spec].items():
                    stage = f"{title}, {'leaky' if leaky else 'leak-free'}"
                    workspace = Workspace(store, resources, staging.done / f"{key}-{leaky}")
                    comparison = self._comparison(experiment, leaky, spec.label_delay_span)
                    both.append(comparison.run(workspace, features[spec], partial(_within, stage, progress)))
                    warnings += [f"{stage}: {name} failed: {why}" for name, why in both[-1]["failed"].items()]
                if spec.name != self.study.spec:
                    experiment = replace(experiment, figures={})
                tables = {"table": three_columns(experiment, *both), "findings": findings(experiment, *both)}
                experiments.append({"title": title, **tables, "paper_protocol": both[0], "leak_free": both[1]})
        return {
            "study": self.name,
            "subject": self.study.subject,
            "protocol": self.study.protocol.description,
            "notes": [
                *self.study.notes,
                _HELD_OUT,
                *(f"Changed with --set: {k}={v}." for k, v in self.settings.items()),
            ],
            "reductions": self.study.all_reductions,
            "warnings": list(dict.fromkeys(warnings)),
            "experiments": experiments,
            "exhibits": exhibits,
        }

    def _prepare(self, rows: TrainingRows) -> tuple[dict[bool, FeatureStore], dict[str, Any]]:
        """The study's sample of the rows, by whether it leaks, and the exhibits that the report shows."""
        store = sampled(rows.store, self.study.most_rows)
        return {True: self.study.protocol.applied_to(store), False: store}, self.study.exhibits(store, rows.features)


def _within(stage: str, progress: Progress, step: str, done: int, total: int) -> None:
    progress(f"{stage}: {step}", done, total)
