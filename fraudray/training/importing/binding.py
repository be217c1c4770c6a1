"""Finding each feature of a team's model among a spec's columns, or among another model's features."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic import ValidationError

from fraudray.config.specs import Spec, normalize_name
from fraudray.errors import FraudrayError, explain_invalid, suggestion
from fraudray.features.feature_set import FeatureSet
from fraudray.features.inputs import categorical_roles
from fraudray.training.importing.categories import place_categories, vocabulary_of
from fraudray.training.importing.team_model import TeamModel, UnreproducibleError


@dataclass(frozen=True)
class Binding:
    """How fraudray's features feed a team's model. Its mappings have the team's features that the trees read."""

    features: FeatureSet
    names: Mapping[int, str]  # ours for each
    codes: Mapping[int, Mapping[float, int]]  # for the categorical ones, the team's code for each of our values
    warnings: Sequence[str] = ()


def named(model: TeamModel, columns: Sequence[str], otherwise: Sequence[str] = ()) -> TeamModel:
    """The model with its features called by `columns` if any. Those without names may be `otherwise`, in order."""
    count, warnings = len(model.features), list(model.warnings)
    if not columns and not any(feature.name for feature in model.features):
        if len(otherwise) != count:
            raise UnreproducibleError(f"its {count} features have no names. Give them, in its order, with --columns")
        columns = otherwise
        warnings.append("Its features have no names, so they were taken in the table's order. Else give --columns.")
    if columns and len(columns) != count:
        raise UnreproducibleError(f"it has {count} features, and --columns names {len(columns)}")
    names = columns or [feature.name or f"Column_{place}" for place, feature in enumerate(model.features)]
    features = [replace(feature, name=name) for feature, name in zip(model.features, names, strict=True)]
    return replace(model, features=features, warnings=warnings)


def bind_to_columns(model: TeamModel, spec: Spec, given: Mapping[str, Sequence[Any]]) -> Binding:
    """For a model of raw columns. The spec is narrowed to the columns that it reads, each read as the model needs."""
    known = [*spec.numeric, *spec.categorical, *spec.derive, *spec.input_columns, *spec.aggregates]
    by_place = _matches(model, known, "the spec does not name", "List each under numeric or categorical, or derive it")
    listed = set(map(normalize_name, filter(None, (spec.category, spec.merchant, *spec.categorical))))
    likely = [place for place, feature in enumerate(model.features) if normalize_name(feature.name or "") in listed]
    categories, splits = _categories(model, likely, given), model.splits()
    names, codes, vocabularies, thresholds, warnings = {}, {}, {}, {}, []
    for place, column in by_place.items():
        names[place], plain = f"input.{column}", normalize_name(column)
        if declared := spec.aggregates.get(column):
            if place in categories or spec.gives_category(declared):
                raise UnreproducibleError(f"it reads the aggregate '{column}' as a category. Give --features-of")
            names[place] = column
            continue
        if place in categories:
            names[place] = "category" if plain == normalize_name(spec.category or "") else names[place]
            vocabulary = vocabulary_of(spec, column, categories[place], splits[place])
            vocabularies[names[place]] = tuple(vocabulary)
            codes[place] = {float(ours): theirs for ours, theirs in enumerate(vocabulary.values())}
            continue
        if plain == normalize_name(spec.amount or "") and not spec.currency_column:  # else `amount` is converted
            names[place] = "amount"
        if exact := model.features[place].float64_thresholds:
            thresholds[names[place]] = exact
        if place in likely:
            warnings.append(
                f"The file has no categories for '{column}', so that column must hold the very numbers that the model "
                "was trained on. If those were codes for its values, import again with --categories."
            )
    inputs = {place: by_place[place] for place, name in names.items() if name.startswith("input.")}
    # An aggregate of a category needs it to stay one.
    coded = [column for place, column in inputs.items() if place in codes]
    latest = {
        normalize_name(str(declared.of)) for declared in spec.aggregates.values() if spec.gives_category(declared)
    }
    coded += [
        column for column in spec.categorical if normalize_name(column) in latest and column not in inputs.values()
    ]
    changes = {
        "numeric": [column for place, column in inputs.items() if place not in codes],
        "categorical": coded,
        "thresholds": thresholds,
        "label_delay": None,
    }
    try:
        spec = Spec.model_validate(spec.model_dump() | changes)
    except ValidationError as error:
        raise UnreproducibleError(f"{explain_invalid(error, ())}. Train it without that column") from None
    vocabularies = {role: vocabularies.get(role, ()) for role in categorical_roles(spec)}
    return Binding(
        FeatureSet(spec=spec, names=tuple(names.values()), vocabularies=vocabularies), names, codes, warnings
    )


def bind_to_features(model: TeamModel, table: FeatureSet, given: Mapping[str, Sequence[Any]]) -> Binding:
    """For a model of another model's feature table. It keeps only the features that the trees read."""
    names = _matches(model, table.names, "the table of --features-of lacks", "Train it on that table's features only")
    coded = {normalize_name(table.names[column]) for column in table.coded_like}
    likely = [place for place, feature in enumerate(model.features) if normalize_name(feature.name or "") in coded]
    codes = {}
    for place, categories in _categories(model, likely, given).items():
        try:
            codes[place] = {float(value): code for code, value in enumerate(categories)}
        except (TypeError, ValueError):
            raise UnreproducibleError(
                f"the categories of '{names[place]}' are not the table's numbers. For raw columns, give --spec"
            ) from None
    kept, steps = set(names.values()), table.names[table.layout.own :]
    kept |= set(steps) if kept & set(steps) else set()
    # An earlier row's category is worded by the row's own.
    kept |= {table.names[own] for column, own in table.coded_like.items() if table.names[column] in kept}
    has_labels = any(feature.reads_labels for feature in table.definitions if feature.name in kept)
    features = FeatureSet(
        spec=table.spec if has_labels else table.spec.model_copy(update={"label_delay": None}),
        names=tuple(name for name in table.names if name in kept),
        vocabularies=table.vocabularies,
        steps=table.steps if kept & set(steps) else 0,
        rarities=table.only(kept).rarities,
    )
    return Binding(features, names, codes)


def _matches(model: TeamModel, known: Iterable[str], lacking: str, advice: str) -> dict[int, str]:
    """Our name for each feature that the trees read. LightGBM writes a space as `_`, which matches."""
    by_plain = {normalize_name(name): name for name in reversed(list(known))}
    theirs = {place: model.features[place].name or "" for place in model.splits()}
    if unknown := [name for name in theirs.values() if normalize_name(name) not in by_plain]:
        listed = ", ".join(f"'{name}'" for name in unknown[:20]) + (", ..." if unknown[20:] else "")
        raise UnreproducibleError(f"it reads {listed}, which {lacking}. {advice}. To rename features, give --columns")
    matched = {place: by_plain[normalize_name(name)] for place, name in theirs.items()}
    if repeated := [name for name, count in Counter(matched.values()).items() if count > 1]:
        raise UnreproducibleError(f"several of its features match '{repeated[0]}'. Rename them with --columns")
    return matched


def _categories(
    model: TeamModel, likely: Sequence[int], given: Mapping[str, Sequence[Any]]
) -> dict[int, Sequence[Any]]:
    """The categories of each feature that the trees read and that has some: the user's, or else the file's."""
    names = [feature.name or "" for feature in model.features]
    places, stated = {normalize_name(name): place for place, name in enumerate(names)}, {}
    for name, values in given.items():
        if normalize_name(name) not in places:
            raise FraudrayError(f"--categories: the model has no feature '{name}'; {suggestion(name, names)}")
        stated[places[normalize_name(name)]] = values
    features, by_place = place_categories(model, likely, stated), {}
    for place in model.splits():
        if categories := stated.get(place, features[place].categories):
            by_place[place] = categories
        elif features[place].lost_categories and place not in stated:
            raise UnreproducibleError(
                f"it lacks the categories of '{names[place]}', since {features[place].lost_categories}. "
                "Give them with --categories"
            )
    return by_place
