"""From a table to what is evaluated: the true labels, the models' answers, and the rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp import limits
from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostic, note, unused_options, warning
from gapdecomp.errors import DataError, GapDecompError, GapDecompWarning, listing
from gapdecomp.explanation import labels as reading
from gapdecomp.explanation import multilabel
from gapdecomp.explanation.labels import (
    CLASSES,
    MULTILABEL,
    REGRESSION,
    Evaluation,
    Labelling,
    Truth,
)
from gapdecomp.inference.auc import placements
from gapdecomp.inference.sampling import as_sampled
from gapdecomp.inputs import arguments, coding
from gapdecomp.inputs.frames import column, is_missing, resolve
from gapdecomp.inputs.rows import Rows, Variable

_COMPLETE = 0.9  # the share of its places that a stack of models' rows must fill
_AGREEMENT = 0.9  # the least AUC, within groups, of a model's scores for its own predictions


@dataclass(frozen=True, eq=False)
class Labelled:
    """One thing to predict: the class, a quantity, or one ``label`` among several."""

    truth: Truth
    labels: Labelling
    models: dict[str, Labelling]
    label: str | None = None

    @property
    def labelled(self) -> Array:
        codes = self.labels.codes
        return np.isfinite(codes) if self.truth.task == REGRESSION else codes >= 0


@dataclass(frozen=True)
class Request:
    """The arguments that say what was predicted."""

    truth: list[str]
    predictions: list[str]
    scores: list[str]
    threshold: Any  # a number, one for each label, or None
    positive: Any
    task: str | None
    ignore: list[Any]

    def read(self, frame: pd.DataFrame) -> tuple[Truth, list[Labelled]]:
        if not self.truth or not (self.predictions or self.scores):
            raise GapDecompError(
                "Give prediction (a column of labels) or score (a column of scores), and truth."
            )
        if self.task is not None:
            arguments.choice(self.task, "task", reading.TASKS)
        names = {name: name for name in self.truth}  # of each column, as a label
        if reading.is_pattern(self.truth[0], frame):
            names = reading.fitting(self.truth[0], frame) or names
        columns = {label: column(frame, name) for name, label in names.items()}
        values, several = next(iter(columns.values())), len(columns) > 1
        if several and self.task not in (None, MULTILABEL):
            raise GapDecompError(f"With task={self.task!r}, truth is one column.")
        if self.task == REGRESSION:
            given = self.predictions + self.scores
            models = {name: reading.read_quantity(column(frame, name)) for name in given}
            truth = Truth(str(values.name), [], task=REGRESSION)
            return truth, [Labelled(truth, reading.read_quantity(values, self.ignore), models)]
        in_cells = self.task is None and not several and multilabel.holds_several(values)
        if several or in_cells or self.task == MULTILABEL:
            return self._of_labels(frame, columns)
        predictions = {name: column(frame, name) for name in self.predictions}
        target = self.of_classes(frame, values, predictions, dict.fromkeys(self.scores))
        return target.truth, [target]

    def _of_labels(
        self, frame: pd.DataFrame, columns: dict[str, pd.Series]
    ) -> tuple[Truth, list[Labelled]]:
        """Each label is a class against its absence."""
        whole, ignore, notes = f"{len(columns)} labels", self.ignore, []
        if len(columns) == 1:
            [cells] = columns.values()
            whole, labels, ignore = str(cells.name), multilabel.labels_in(cells, ignore), []
            columns = multilabel.indicators(cells, labels)
            if empty := int(is_missing(cells).sum()):
                wording = "In {column!r}, {rows:,} empty cells count as images with no label."
                notes.append(note("empty_cells", wording, column=whole, rows=empty))
        names = wanted = list(columns)
        if self.positive is not None:
            wanted = [names[coding.find_level(self.positive, list(names), whole)]]
            if len(names) not in (len(self.predictions), len(self.scores)) or not self.truth[1:]:
                names = wanted  # so each column of outputs is a model's, and not a label's
        predictions = multilabel.outputs(frame, self.predictions, names, "prediction")
        scores = multilabel.outputs(frame, self.scores, names, "score")
        targets = []
        for name in wanted:
            at = names.index(name)
            own = replace(self, positive=1, threshold=self._threshold_of(name), ignore=ignore)
            given = ({m: one[at] for m, one in kind.items()} for kind in (predictions, scores))
            target = own.of_classes(frame, columns[name], *given)
            if len(target.truth.levels) > 2:
                raise DataError(
                    f"The label {name!r} has the values {listing(target.truth.levels)}, and can "
                    "have two. Name any that mean unknown with ignore."
                )
            truth = Truth(str(columns[name].name), [f"not {name}", name], name)
            true = replace(target.labels, diagnostics=(*target.labels.diagnostics, *notes))
            if self.positive is not None:
                return truth, [Labelled(truth, true, target.models)]
            targets.append(Labelled(truth, true, target.models, name))
        return Truth(whole, list(names), task=MULTILABEL), targets

    def _threshold_of(self, label: str) -> Any:
        if not isinstance(self.threshold, Mapping):
            return self.threshold
        if label not in self.threshold:
            raise GapDecompError(f"threshold has no value for the label {label!r}.")
        return self.threshold[label]

    def of_classes(
        self,
        frame: pd.DataFrame,
        values: pd.Series,
        predictions: Mapping[str, pd.Series],
        scores: Mapping[str, pd.Series | None],
    ) -> Labelled:
        """A score that is None is still to be looked up, as its name may be a pattern."""
        if self.threshold is not None:
            arguments.number(self.threshold, "threshold")
        if predictions and scores and len(predictions) != len(scores):
            raise GapDecompError(
                "With both prediction and score, give one score for each prediction."
            )
        truth, true = reading.read_truth(values, self.ignore)
        models = {m: reading.of_labels(own, truth, values) for m, own in predictions.items()}
        names = [name for name, own in scores.items() if own is None]
        if by_class := reading.of_class_scores(frame, names, truth):
            for model, own in zip(list(models) or by_class, by_class.values(), strict=False):
                models[model] = replace(models.get(model, own), scores=own.scores)
            scores = {}
        unused = {"threshold": bool(models) and self.threshold is not None}
        found = (*true.diagnostics, *unused_options(unused, "no score is cut"))
        true = replace(true, diagnostics=found)

        chosen = reading.positive_code(truth, self.positive, values, scored=bool(scores))
        if chosen is not None:
            truth = replace(truth, positive=truth.levels[chosen])
            true = true.against_the_rest(chosen)
            models = {model: own.against_the_rest(chosen) for model, own in models.items()}
        elif self.task != CLASSES:
            reading.refuse_quantity(truth, true, next(iter(models.values())))
        for model, (name, given) in zip(predictions or scores, scores.items(), strict=False):
            given = column(frame, name) if given is None else given
            models[model] = reading.with_scores(given, models.get(model), self.threshold)
        return Labelled(truth, true, models)


def column_names(given: Any, frame: pd.DataFrame) -> list[str]:
    if given is None:
        return []
    names = given if isinstance(given, list | tuple | pd.Index) else [given]
    if wrong := [type(name).__name__ for name in names if not isinstance(name, str)]:
        raise GapDecompError(
            f"truth, prediction, score and model_column take the names of columns, not {wrong[0]}. "
            "Add the values to the table first."
        )
    return list(dict.fromkeys(resolve(name, frame.columns) for name in names))


def labelled_rows(rows: Rows, targets: Sequence[Labelled], stacked: list[str]) -> tuple[Rows, str]:
    """The rows with a true label, and the summary's line on them. A missing answer drops no row."""
    roles = {name: "truth" for target in targets for name in target.labels.columns}
    outputs = {name for t in targets for own in t.models.values() for name in own.columns}
    variables = [Variable(name, "label", role, "never") for name, role in roles.items()]
    variables += [Variable(name, "label", "model's output", "never") for name in sorted(outputs)]
    variables += [Variable(name, "label", "model_column") for name in stacked]
    labelled = np.any([target.labelled for target in targets], axis=0)
    codes = targets[0].labels.codes
    blank = np.isnan(codes) if targets[0].truth.task == REGRESSION else codes == reading.MISSING
    # These columns have their roles, so that none is a covariate, but are needed in no row.
    rows = rows.with_values("never", np.zeros(len(rows), bool))
    rows = rows.require(variables, [(next(iter(roles)), (blank & ~labelled)[rows.positions])])
    kept = rows.take(labelled[rows.positions])
    return kept.in_present_groups(), rows.describe(ignored=len(rows) - len(kept))


def evaluations(
    rows: Rows, targets: Sequence[Labelled], stacked: list[str], first: Any, *, clustered: bool
) -> tuple[list[Evaluation], bool]:
    """The evaluations, and whether it is known which model the others are to be compared with.

    ``stacked`` has any column of models, and ``first`` may name one of them. ``clustered`` says
    that the user named clusters.
    """
    in_order = True
    sets: dict[str | None, Rows] = {None: rows}
    if stacked:
        if len(targets[0].models) > 1 or len(stacked) > 1:
            raise GapDecompError(
                "model_column is one column, and goes with one prediction or score."
            )
        sets, in_order = _stacked(rows, stacked[0], first, clustered)
    elif first is not None:
        raise GapDecompError("first_model goes with model_column. Of columns, name it first.")
    elif not (clustered and rows.cluster_name == rows.id):
        _refuse_stacked(rows)
    limits.check(
        len(sets) * len(targets[0].models), limits.MODELS, "Models", "Explain fewer at once."
    )
    tasks = [
        Evaluation(
            own.take(target.labelled[own.positions]),
            target.truth,
            target.labels,
            {name or model: output for model, output in target.models.items()},
            target.label,
            rows,
        )
        for target in targets
        for name, own in sets.items()
    ]
    return tasks, in_order


def sampled(task: Evaluation) -> Evaluation:
    """A guess of the group may err more often wherever any of the models does."""
    answers = [task.predicted(model) for model in task.models]
    if task.truth.task == REGRESSION:
        errors = [own - task.true for own in answers]
        return task.on(as_sampled(task.rows, None, [*map(np.abs, errors), *errors]))
    return task.on(as_sampled(task.rows, task.true, [1.0 * (own == task.true) for own in answers]))


def _stacked(
    rows: Rows, name: str, first: Any, clustered: bool
) -> tuple[dict[str | None, Rows], bool]:
    """Each model's rows, and whether their order means anything.

    Numbers, dates and categories have an order. Names have the table's, if each is one block.
    """
    values = rows.column(name)
    codes, levels = coding.ordered_levels(values)
    limits.check(len(levels), limits.MODELS, f"Models in {name!r}", "Explain fewer at once.")
    ordered = values.dtype.kind == "M" or isinstance(values.dtype, pd.CategoricalDtype)
    ordered = ordered or coding.all_numbers(levels)
    in_blocks = np.count_nonzero(np.diff(codes)) < len(levels)
    order = list(pd.unique(codes) if in_blocks and not ordered else range(len(levels)))
    if first is not None:
        order.insert(0, order.pop(order.index(coding.find_level(first, levels, name, values))))
    sets: dict[str | None, Rows] = {}
    for code in order:
        own = rows.take(codes == code)
        if (
            not (clustered or rows.places) and own.keys.ids.is_unique
        ):  # its ids repeat only between models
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
        if name in rows.roles or values.dropna().head(1).map(pd.api.types.is_list_like).any():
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
            if not task.answered(model).any():
                raise DataError(f"The model {model!r} has no answer in any row.")
            if task.truth.binary and own.scores and own.threshold is None:
                _refuse_contradiction(task, model)
            if task.truth.task == CLASSES:
                yield from _below_chance(task, model)
    for model, own in tasks[0].models.items():
        cut = [task for task in tasks if model in task.models and np.ptp(task.true) > 0]
        if own.threshold is not None and cut and all(_one_label(task, model) for task in cut):
            scores = own.scores[1]
            raise DataError(
                f"{own.columns[0]!r} runs from {np.nanmin(scores):.3g} to {np.nanmax(scores):.3g}, "
                f"so a threshold of {own.threshold:g} gives every row one label. Set threshold."
            )


def _one_label(task: Evaluation, model: str) -> bool:
    codes = task.models[model].codes
    return bool((codes == 0).any() != (codes == 1).any())


def _refuse_contradiction(task: Evaluation, model: str) -> None:
    """Groups may have thresholds of their own, so scores are compared only within a group."""
    scores = np.asarray(task.scores(model))
    both = task.answered(model) & ~np.isnan(scores)
    said, scores = task.predicted(model)[both] == 1, scores[both]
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


def _below_chance(task: Evaluation, model: str) -> Iterator[Diagnostic]:
    answered = task.answered(model)
    true, predicted = task.true[answered], task.predicted(model)[answered]
    chance = (np.bincount(true, minlength=predicted.max() + 1) / len(true))[predicted].mean()
    accuracy = (predicted == true).mean()
    if accuracy < chance - 3 * np.sqrt(chance * (1 - chance) / len(true)) - 1e-9:
        wording = "{model!r} is right in {accuracy:.0%} of rows, which is less than chance. Check "
        wording += "whether it " + (
            "is for the other class." if task.truth.binary else "codes the classes in another way."
        )
        yield warning(GapDecompWarning, "below_chance", wording, model=model, accuracy=accuracy)
