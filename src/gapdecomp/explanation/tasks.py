"""From a table to what is evaluated: the true labels, the models' answers, and the rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from gapdecomp import limits
from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostic, note, unused_options, warning
from gapdecomp.errors import DataError, GapDecompError, GapDecompWarning, listing
from gapdecomp.explanation import labels as reading
from gapdecomp.explanation.labels import CLASSES, MULTILABEL, REGRESSION, Labelling, Listed, Truth
from gapdecomp.inference.rates import placements
from gapdecomp.inference.sampling import as_sampled
from gapdecomp.inputs import arguments, coding
from gapdecomp.inputs.frames import column, is_missing, resolve
from gapdecomp.inputs.rows import Rows, Variable

_COMPLETE = 0.9  # the share of its places that a stack of models' rows must fill
_AGREEMENT = 0.9  # the least AUC, within groups, of a model's scores for its own predictions

Columns: TypeAlias = Mapping[str, pd.Series]


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The class, a quantity, or one ``label`` among several, for the models that share ``rows``."""

    rows: Rows
    every: Rows  # of all the labels and models, whose units are what they have in common
    truth: Truth
    labels: Labelling
    models: dict[str, Labelling]
    label: str | None = None

    @cached_property
    def true(self) -> Array:
        return np.asarray(self.labels.codes[self.rows.positions])

    def predicted(self, model: str) -> Array:
        return np.asarray(self.models[model].codes[self.rows.positions])

    def scores(self, model: str, code: int = 1) -> Array:
        scores = self.models[model].scores.get(code)
        return np.full(len(self.rows), np.nan) if scores is None else scores[self.rows.positions]

    def known(self, codes: Array) -> Array:
        """Flag the true labels that count, or the predictions that are answers."""
        return np.isfinite(codes) if self.truth.task == REGRESSION else codes >= 0

    @cached_property
    def places(self) -> Array:
        """Of the rows, among ``every``."""
        return np.searchsorted(self.every.positions, self.rows.positions)

    @property
    def group_labels(self) -> list[str]:
        assert self.rows.groups is not None
        return [coding.named_level(level, self.rows.groups.name) for level in self.rows.levels]

    def on(self, rows: Rows) -> Self:
        return replace(self, rows=rows)

    def as_sampled(self) -> Self:
        """A guess of the group may err more often wherever any of the models does."""
        answers = map(self.predicted, self.models)
        if self.truth.task == REGRESSION:
            errors = [own - self.true for own in answers]
            return self.on(as_sampled(self.rows, None, [*map(np.abs, errors), *errors]))
        return self.on(as_sampled(self.rows, self.true, [1.0 * (a == self.true) for a in answers]))


@dataclass(frozen=True)
class Request:
    rows: Rows
    truth: list[str]
    predictions: list[str]
    scores: list[str]
    threshold: Any  # a number, one for each label, or None
    positive: Any
    task: str | None
    ignore: list[Any]

    def read(self) -> tuple[Truth, list[Evaluation]]:
        frame = self.rows.frame
        if not self.truth or not (self.predictions or self.scores):
            raise GapDecompError("Give prediction (labels) or score (numbers), and truth.")
        if self.task is not None:
            arguments.choice(self.task, "task", reading.TASKS)
        names = {name: name for name in self.truth}  # of each column, as a label
        if reading.is_pattern(self.truth[0], frame):
            names = reading.fitting(self.truth[0], frame) or names
        columns = {label: column(frame, name) for name, label in names.items()}
        values, *others = columns.values()
        if others and self.task not in (None, MULTILABEL):
            raise GapDecompError(f"With task={self.task!r}, truth is one column.")
        if others:
            return self.of_labels(f"{len(columns)} labels", columns)
        if self.task == REGRESSION:
            given = self.predictions + self.scores
            models = {name: reading.read_quantity(column(frame, name)) for name in given}
            truth = Truth(str(values.name), [], task=REGRESSION)
            true = reading.read_quantity(values, self.ignore)
            return truth, [Evaluation(self.rows, self.rows, truth, true, models)]
        may_list = self.task is None and not pd.api.types.is_numeric_dtype(values)
        if self.task == MULTILABEL or (may_list and Listed(values).holds_several):
            return self._of_lists(values)
        predictions = {name: column(frame, name) for name in self.predictions}
        target = self.of_classes(values, predictions, dict.fromkeys(self.scores))
        return target.truth, [target]

    def _of_lists(self, cells: pd.Series) -> tuple[Truth, list[Evaluation]]:
        lists, unwanted = Listed(cells), {reading.UNLABELLED, *map(reading.key_of, self.ignore)}
        limits.check(len(lists.labels), limits.LABELS, f"Labels in {cells.name!r}")
        columns = {v: lists.indicator(v) for key, v in lists.labels.items() if key not in unwanted}
        rows, empty = self.rows, int(is_missing(cells).sum())
        if empty:
            wording = "In {column!r}, {rows:,} empty cells count as images with no label."
            found = note("empty_cells", wording, column=cells.name, rows=empty)
            rows = replace(rows, diagnostics=(*rows.diagnostics, found))
        return replace(self, rows=rows, ignore=[]).of_labels(str(cells.name), columns)

    def of_labels(self, whole: str, columns: Columns) -> tuple[Truth, list[Evaluation]]:
        """Each label is a class against its absence."""
        names = wanted = list(columns)
        if self.positive is not None:
            wanted = [names[coding.find_level(self.positive, list(names), whole)]]
            if len(names) not in (len(self.predictions), len(self.scores)) or not self.truth[1:]:
                names = wanted  # so each column of outputs is a model's, and not a label's
        predictions = reading.by_label(self.rows.frame, self.predictions, names, "prediction")
        scores = reading.by_label(self.rows.frame, self.scores, names, "score")
        cuts = self.threshold
        cuts = cuts if isinstance(cuts, Mapping) else dict.fromkeys(wanted, cuts)
        if lacking := [name for name in wanted if name not in cuts]:
            raise GapDecompError(f"threshold has no value for the label {listing(lacking)}.")
        targets = []
        for name in wanted:
            at = names.index(name)
            given = ({m: own[at] for m, own in kind.items()} for kind in (predictions, scores))
            own = replace(self, positive=1, threshold=cuts[name]).of_classes(columns[name], *given)
            if len(own.truth.levels) > 2:
                raise DataError(
                    f"The label {name!r} has the values {listing(own.truth.levels)}, and can "
                    "have two. Name any that mean unknown with ignore."
                )
            truth = Truth(own.truth.name, [f"not {name}", name], name)
            if self.positive is not None:
                return truth, [replace(own, truth=truth)]
            targets.append(replace(own, truth=truth, label=name))
        return Truth(whole, names, task=MULTILABEL), targets

    def of_classes(
        self, values: pd.Series, predictions: Columns, scores: Mapping[str, pd.Series | None]
    ) -> Evaluation:
        """A score that is None is still to be looked up, as its name may be a pattern."""
        if self.threshold is not None:
            arguments.number(self.threshold, "threshold")
        if predictions and scores and len(predictions) != len(scores):
            raise GapDecompError("With both prediction and score, give one score a prediction.")
        truth, true = reading.read_truth(values, self.ignore)
        models = {m: reading.read_predictions(own, truth, values) for m, own in predictions.items()}
        names = [name for name, own in scores.items() if own is None]
        if by_class := reading.read_class_scores(self.rows.frame, names, truth):
            for model, own in zip(list(models) or by_class, by_class.values(), strict=False):
                models[model] = replace(models.get(model, own), scores=own.scores)
            scores = {}
        unused = {"threshold": bool(models) and self.threshold is not None}
        true = true.noting(*unused_options(unused, "no score is cut"))

        if (chosen := reading.positive_code(truth, self.positive, values)) is not None:
            truth = replace(truth, positive=truth.levels[chosen])
            true = true.against_the_rest(chosen)
            models = {model: own.against_the_rest(chosen) for model, own in models.items()}
        elif scores:
            raise GapDecompError(
                f"Say which class of {truth.name!r} ({listing(truth.levels)}) the score is "
                "for, with positive. For a score of each class, give a pattern such as 'p_{}'."
            )
        elif self.task != CLASSES:
            reading.refuse_quantity(truth, true, next(iter(models.values())))
        for model, (name, given) in zip(predictions or scores, scores.items(), strict=False):
            given = column(self.rows.frame, name) if given is None else given
            models[model] = reading.with_scores(given, models.get(model), self.threshold)
        return Evaluation(self.rows, self.rows, truth, true, models)


def column_names(given: Any, frame: pd.DataFrame) -> list[str]:
    names = given if isinstance(given, list | tuple | pd.Index) else [given] * (given is not None)
    if wrong := [type(name).__name__ for name in names if not isinstance(name, str)]:
        raise GapDecompError(
            f"truth, prediction, score and model_column take the names of columns, not {wrong[0]}. "
            "Add the values to the table first."
        )
    return list(dict.fromkeys(resolve(name, frame.columns) for name in names))


def labelled_rows(
    targets: Sequence[Evaluation], stacked: list[str], untested: Array
) -> tuple[Rows, str]:
    """The tested rows with a label, and the summary's line on them. A blank answer drops no row."""
    rows, codes = targets[0].rows, targets[0].labels.codes
    truths = list(dict.fromkeys(name for target in targets for name in target.labels.columns))
    outputs = {name for t in targets for own in t.models.values() for name in own.columns}
    variables = [Variable(name, "label", "truth", "never") for name in truths]
    variables += [Variable(name, "label", "model's output", "never") for name in sorted(outputs)]
    variables += [Variable(name, "label", "model_column") for name in stacked]
    labelled = np.any([target.known(target.labels.codes) for target in targets], axis=0)
    blank = np.isnan(codes) if targets[0].truth.task == REGRESSION else codes == reading.MISSING
    # These columns have their roles, so that none is a covariate, but are needed in no row.
    rows = rows.with_values("never", np.zeros(len(rows), bool))
    missing = [(truths[0], (blank & ~labelled)[rows.positions])]
    rows = rows.require(variables, [*missing, ("no match among the predictions", untested)])
    kept = rows.take(labelled[rows.positions])
    return kept.in_present_groups(), rows.describe(ignored=len(rows) - len(kept))


def by_model(
    rows: Rows, targets: Sequence[Evaluation], stacked: list[str], first: Any, *, clustered: bool
) -> tuple[list[Evaluation], bool]:
    """Each target on each model's rows, and whether the first model is first for a reason.

    ``stacked`` has any column of models. ``clustered`` says that the user named clusters.
    """
    sets, in_order, count = {"": rows}, True, len(targets[0].models)
    if stacked:
        if count > 1 or len(stacked) > 1:
            raise GapDecompError("model_column is one column, for one prediction or score.")
        sets, in_order = _stacked(rows, stacked[0], first, clustered)
    elif first is not None:
        raise GapDecompError("first_model goes with model_column. Of columns, name it first.")
    elif not (clustered and rows.cluster_name == rows.id):
        _refuse_stacked(rows)
    limits.check(count, limits.MODELS, "Models", "Explain fewer at once.")
    tasks = []
    for target in targets:
        for name, own in sets.items():
            labelled = own.take(target.known(target.labels.codes[own.positions]))
            models = {name or model: output for model, output in target.models.items()}
            tasks.append(replace(target, rows=labelled, every=rows, models=models))
    return tasks, in_order


def stacked_models(values: pd.Series) -> tuple[Array, list[Any]]:
    codes, levels = coding.ordered_levels(values)
    limits.check(len(levels), limits.MODELS, f"Models in {values.name!r}", "Explain fewer at once.")
    return codes, levels


def _stacked(rows: Rows, name: str, first: Any, clustered: bool) -> tuple[dict[str, Rows], bool]:
    """Numbers, dates and categories have an order. Names have the table's, if each is one block."""
    values = rows.column(name)
    codes, levels = stacked_models(values)
    ordered = values.dtype.kind == "M" or values.dtype == "category" or coding.all_numbers(levels)
    in_blocks = np.count_nonzero(np.diff(codes)) < len(levels)
    order = list(pd.unique(codes) if in_blocks and not ordered else range(len(levels)))
    if first is not None:
        order.insert(0, order.pop(order.index(coding.find_level(first, levels, name, values))))
    sets = {}
    for code in order:
        own = rows.take(codes == code)
        if not (clustered or rows.places) and own.keys.ids.is_unique:  # they repeat across models
            found = tuple(one for one in own.diagnostics if one.code != "ids_as_clusters")
            own = replace(own, clusters=None, diagnostics=found)
        sets[coding.named_level(levels[code], name)] = own
    return sets, bool(ordered or in_blocks or first is not None)


def _refuse_stacked(rows: Rows) -> None:
    """Where a column parts the repeated ids into complete sets, those may be several models."""
    if rows.keys.column is None or rows.clusters is None:
        return
    images, distinct = pd.factorize(rows.keys.ids)
    named = images >= 0
    copies = int(np.median(np.bincount(images[named], minlength=1)))
    for name, values in rows.frame.items() if 2 <= copies <= limits.MODELS else ():
        if name in rows.roles or reading.holds_lists(values):
            continue
        codes, levels = pd.factorize(values.iloc[rows.positions])
        filled = len(pd.unique((images * copies + codes)[named & (codes >= 0)]))
        if len(levels) == copies and filled >= _COMPLETE * copies * len(distinct):
            raise DataError(
                f"Each {rows.id} appears once for each {name} ({listing(levels)}). If those are "
                f"models or periods, set model_column={name!r} (--model-column). To pool them, set "
                f"cluster={rows.id!r}."
            )


def check(tasks: Sequence[Evaluation]) -> Iterator[Diagnostic]:
    """What reading the labels found. Outputs that cannot be what they were given as are refused."""
    for task in tasks:
        yield from task.labels.diagnostics
        for model, own in task.models.items():
            yield from own.diagnostics
            answered = task.known(task.predicted(model))
            _refuse_silence(task, model, answered)
            if task.truth.binary and own.scores and own.threshold is None:
                _refuse_contradiction(task, model, answered)
            if task.truth.task == CLASSES:
                yield from _below_chance(task, model, answered)
    for model, own in tasks[0].models.items():
        cut = [t.models[model].codes for t in tasks if model in t.models and np.ptp(t.true) > 0]
        if own.threshold is not None and cut and all((0 in c) != (1 in c) for c in cut):
            scores = own.scores[1]
            raise DataError(
                f"{own.columns[0]!r} runs from {np.nanmin(scores):.3g} to {np.nanmax(scores):.3g}, "
                f"so a threshold of {own.threshold:g} gives every row one label. Set threshold."
            )


def _refuse_silence(task: Evaluation, model: str, answered: Array) -> None:
    if not answered.any():
        raise DataError(f"The model {model!r} has no answer in any row.")
    blank = pd.Series(~answered & ~(task.predicted(model) < reading.MISSING))
    if blank.groupby(task.rows.group).mean().min() > 0.5:
        raise DataError(
            f"The model {model!r} has no answer in {blank.mean():.0%} of the rows. If it never saw "
            "those images, drop their rows: as wrong answers, they would shrink every gap. If it "
            "declined them, give them a prediction such as 'declined'."
        )


def _refuse_contradiction(task: Evaluation, model: str, answered: Array) -> None:
    """Groups may have thresholds of their own, so scores are compared only within a group."""
    both = answered & ~np.isnan(task.scores(model))
    said, scores = task.predicted(model)[both] == 1, task.scores(model)[both]
    placed = placements(task.rows.group[both], said, scores, np.ones(len(said)))
    if not np.isfinite(placed).any():
        return
    agreement = np.nanmean(placed[said])
    like_confidence = scores.min() >= 0.5 and scores.max() <= 1 and agreement < 0.99
    if agreement < _AGREEMENT or like_confidence:
        raise DataError(
            f"The score {task.models[model].columns[-1]!r} contradicts the prediction {model!r}: "
            f"it is not higher where {task.truth.label(task.truth.positive)} is predicted. It must "
            "be that class's score, and not the other class's or the confidence in the answer. "
            "Convert it, or leave score out."
        )


def _below_chance(task: Evaluation, model: str, answered: Array) -> Iterator[Diagnostic]:
    true, predicted = task.true[answered], task.predicted(model)[answered]
    chance = (np.bincount(true, minlength=predicted.max() + 1) / len(true))[predicted].mean()
    accuracy = (predicted == true).mean()
    if accuracy < chance - 3 * np.sqrt(chance * (1 - chance) / len(true)) - 1e-9:
        wording = (
            "{model!r} is right in {accuracy:.0%} of rows, which is less than chance. Check "
            "whether it is for another class, or codes the classes in another way."
        )
        yield warning(GapDecompWarning, "below_chance", wording, model=model, accuracy=accuracy)
