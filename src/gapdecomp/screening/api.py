"""Which of many classes have the images for a decomposition, and what it finds where they do."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gapdecomp._typing import Array, Seed
from gapdecomp.decomposition.estimator import Options
from gapdecomp.decomposition.fit import Fit, fit_rows
from gapdecomp.decomposition.sample import Question
from gapdecomp.decomposition.score import GAP, TREATED, Key
from gapdecomp.decomposition.wording import rests_on
from gapdecomp.diagnostics import (
    COLUMN_READ,
    FEW_ROWS,
    Diagnostic,
    distinct,
    issue,
    note,
    unused_options,
    warnings_in,
)
from gapdecomp.errors import DataError, GapDecompError, IdentificationError, listing
from gapdecomp.inference.bootstrap import Bootstrap
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.rates import RECALL, GroupMeans
from gapdecomp.inference.sampling import as_sampled
from gapdecomp.inference.simultaneous import collect
from gapdecomp.inputs import arguments
from gapdecomp.inputs.formula import crossing
from gapdecomp.inputs.frames import as_frame, resolve
from gapdecomp.inputs.rows import Group, Rows, Variable, prepare
from gapdecomp.results.groups import Parts, gap_fact, not_identified
from gapdecomp.results.trends import trends
from gapdecomp.screening.power import planned
from gapdecomp.screening.result import DECOMPOSED, TOO_THIN, Screen, Screened

_RECALL_READ = (
    "recall_gap reads an outcome of {right} as a right answer; correct_value changes that."
)


def screen(
    data: Any,
    *,
    classes: Any,
    group: str | Sequence[str],
    outcomes: Any = None,
    covariates: Any = None,
    settings: Any = None,
    annotations: Any = None,
    untreated: Any = None,
    untreated_outcome: float | None = None,
    correct_value: int | None = None,
    search: bool = True,
    cluster: Any = None,
    checked: Any = None,
    check_probability: Any = None,
    coordinates: Any = None,
    bins: Any = None,
    power: float = 0.8,
    adjust: str = "holm",
    focal: Any = None,
    reference: Any = None,
    min_cell: int = FEW_ROWS,
    accuracy: float = 0.5,
    id: str = "id",
    rng: Seed = 0,
    n_jobs: int | None = None,
    progress: bool = False,
) -> Screen:
    """Say what gap each class could detect, and decompose those that have enough images.

    The decompositions are those of Yu and Elwert (2025), doi:10.1214/24-AOAS1990.

    Parameters
    ----------
    data : pandas, polars or pyarrow table
    classes : names of binary columns
    group : str, or columns to cross
        With crossed columns, such as ``"gender * race"``, each combination is a group.
    outcomes : str, list or mapping, optional
        One column for all classes, a pattern such as ``"correct_{}"``, a list in the order of
        ``classes``, or a mapping from class to column. A class with no outcome is only counted.
    covariates, settings, annotations : optional
        As in ``decompose``. A class that is listed among them by its bare name is left out of its
        own; one inside a term, or copied by a covariate, is an error.
    untreated : a level, or a mapping from class to level, optional
        The level that means "no class", for classes in two words.
    power : float
        The power at which detectable gaps are stated, for a two-sided 5% test.
    adjust : {"holm", "bh", "none"}
        P-values are adjusted across classes and groups, separately for each term.
    focal, reference : optional
        Every level but ``reference`` is compared with it; or only ``focal``. The reference defaults
        to the first of two levels, and the largest of more.
    min_cell : int
        A class is too thin if a group has fewer images with it, or without it.
    accuracy : float
        For a class that is not decomposed, detectable gaps assume independent images and this
        accuracy in every cell. The default is the worst case.
    cluster, checked, check_probability, coordinates, bins
        As in ``decompose``.
    untreated_outcome, correct_value, search, id, rng, n_jobs, progress
        As in ``decompose``.

    Examples
    --------
    >>> import gapdecomp
    >>> df = gapdecomp.datasets.simulate_cooking(5000)
    >>> classes = ["cooking", "kitchen"]
    >>> result = gapdecomp.screen(df, classes=classes, group="gender", outcomes="correct")
    >>> result.table[["class", "status", "detectable_recall_gap"]].round(2)
         class      status  detectable_recall_gap
    0  cooking  decomposed                   0.07
    1  kitchen  decomposed                   0.05
    """
    arguments.number(power, "power", 0.05, 1)
    arguments.number(accuracy, "accuracy", 0, 1)
    arguments.count(min_cell, "min_cell", low=2)
    arguments.choice(adjust, "adjust", ("holm", "bh", "none"))
    plan = Bootstrap.read(0, "normal", rng, n_jobs, progress)
    names = arguments.names(classes)
    if not isinstance(untreated, Mapping):
        untreated = dict.fromkeys(names, untreated)
    absent = _by_class(untreated, names, "untreated")
    questions = {
        name: Question(outcome, name, untreated_outcome, correct_value, absent.get(name))
        for name, outcome in _outcomes(outcomes, names).items()
    }
    group = crossing(arguments.names(group)) if isinstance(group, list | tuple) else str(group)
    rows = prepare(
        as_frame(data),
        [],
        group=Group(group, None, None, True, checked, check_probability, bins),
        covariates=covariates,
        settings=settings,
        annotations=annotations,
        features=True,
        cluster=cluster,
        coordinates=coordinates,
        id=id,
    )
    if len(rows.levels) < 2 or not names or set(rows.crossing.names) & set(names):
        raise DataError(
            f"Screening needs two levels of {group!r}, and at least one class other than it."
        )
    others, zero = rows.against(reference, focal)
    groups = [rows.levels[code] for code in others]
    false_alarms = untreated_outcome is None
    options = Options(search=search)
    work = _Screener(rows, zero, questions, absent, options, plan, min_cell, accuracy, false_alarms)
    keys = [(name, level) for name in dict.fromkeys(names) for level in groups]
    parts = Parts.run(("class", "group"), keys, work, plan, "classes")

    given = {"cluster": cluster is not None, "correct_value": correct_value is not None}
    why = "without outcomes, detectable gaps assume independent images and the given accuracy"
    unused = unused_options({} if questions else given, why)
    named = focal is not None or reference is not None
    result = Screen(
        nobs=len(rows),
        _title=f"Screen of {len(names)} class(es) by {group}",
        _facts={
            "Gap": gap_fact(rows, rows.levels[zero], named=named),
            "Rows": rows.describe(),
            "Power": f"{power:.0%} for one two-sided 5% test; p-values adjusted by {adjust}",
        },
        diagnosed=distinct(
            rows.diagnostics,
            unused,
            _passed_on(parts, rows, len(groups) > 1),
            trends(rows, ["class", "rate"], work.recalls(parts) if rows.bins else {}),
        ),
        reference=rows.levels[zero],
        _groups=groups,
        _parts=parts,
        _power=power,
        _adjust=adjust,
    )
    issue(result.diagnosed)
    return result


def _outcomes(outcomes: Any, classes: list[str]) -> dict[str, str]:
    """Each class's outcome, for those that have one."""
    if outcomes is None:
        return {}
    if isinstance(outcomes, str):
        return {name: outcomes.replace("{}", name) for name in classes}
    if not isinstance(outcomes, Mapping):
        if len(outcomes) != len(classes):
            raise GapDecompError(f"There are {len(outcomes)} outcomes for {len(classes)} classes.")
        outcomes = dict(zip(classes, outcomes, strict=True))
    return _by_class(outcomes, classes, "outcomes")


def _by_class(given: Mapping[str, Any], classes: list[str], argument: str) -> dict[str, Any]:
    given = {resolve(name, classes): value for name, value in given.items()}
    if strangers := [name for name in given if name not in classes]:
        raise GapDecompError(f"{argument} names {listing(strangers)}, not among the classes.")
    return {name: value for name, value in given.items() if value is not None}


@dataclass(frozen=True, eq=False)
class _Screener:
    """Screens one class in one pair of groups."""

    rows: Rows
    reference: int
    questions: dict[str, Question]  # for the classes that have an outcome
    untreated: dict[str, Any]
    options: Options
    plan: Bootstrap
    min_cell: int
    accuracy: float
    false_alarms: bool  # whether they count in the outcome

    def _of_class(self, rows: Rows, name: str) -> Rows:
        question = self.questions.get(name)
        rows = rows.without(resolve(name, rows.frame.columns))
        counted = [Variable(name, "class", untreated=self.untreated.get(name))]
        rows = rows.require(question.variables if question else counted, empty_allowed=True)
        outcomes = [rows[question.outcome]] if question else []
        return as_sampled(rows, rows[name], outcomes) if len(rows) else rows

    def recalls(self, parts: Parts[Screened]) -> dict[tuple[str, str], Estimates]:
        """Every group's recall, or mean outcome, for each class that was decomposed in some."""
        found = {}
        decomposed = {key[0]: own for key, own in parts.fitted.items() if own.status == DECOMPOSED}
        for name, part in decomposed.items():
            rows = self._of_class(self.rows, name)
            outcome = rows[self.questions[name].outcome]
            right = [one.values["right"] for one in part.diagnosed if one.code == "recall_read"]
            means = GroupMeans.of(
                rows, 1.0 * (outcome == right[0]) if right else outcome, rows[name] == TREATED
            )
            found[name, RECALL.name if right else "mean"] = means.estimates(rates=bool(right))
        return found

    def __call__(self, key: tuple[str, Any]) -> Screened:
        name, group = key
        question = self.questions.get(name)
        pair = self.rows.levels.index(group), self.reference
        if self.rows.checks is None:
            rows = self._of_class(self.rows.pair(*pair), name)
        else:  # any row may truly be in the pair
            rows = self._of_class(self.rows, name).pair(*pair)
        sizes = rows.count(2 * rows.group + rows[name].astype(np.intp), 4).reshape(2, 2)
        # Until the guesses have been tried on an outcome, only the checked rows can be counted on.
        sure = sizes * (rows.copies.probabilities.mean() if rows.copies and len(rows) else 1)
        found = Screened(sizes, "enough images", planned(sure, self.accuracy, self.false_alarms))
        if sizes.min() < self.min_cell:
            return replace(found, status=TOO_THIN, reasons=(self._shortage(rows, sizes),))
        if question is None:
            return found
        try:
            return self._decomposed(
                rows, sizes, fit_rows(rows, question, self.plan.seed, self.options)
            )
        except IdentificationError as error:
            return replace(found, status="not identified", reasons=(not_identified(error),))
        except DataError as error:
            raise DataError(f"For {name}: {error}") from error

    def _decomposed(self, rows: Rows, sizes: Array, fit: Fit) -> Screened:
        # The counts show which rows the class lacks.
        found = [*(one for one in rows.diagnostics if one.code == COLUMN_READ), *fit.diagnostics]
        if fit.binary:
            gap = fit.rate_gap(RECALL)
            found.append(note("recall_read", _RECALL_READ, right=fit.correct_value))
        else:
            gap = fit.estimates.select({Key("cell_mean", GAP, TREATED): "gap"}).without_rows()
        terms = collect({t: fit.estimates.select([t]) for t in fit.terms} | {"recall_gap": gap})
        doubts = [note("rests_on", "{text}", text=text) for text in [rests_on(fit)] if text]
        reasons = (*warnings_in(found), *doubts)
        return Screened(sizes, DECOMPOSED, terms, reasons, tuple(found), fit.assumption)

    def _shortage(self, rows: Rows, sizes: Array) -> Diagnostic:
        """Why a class is too thin, and how many images in all would be enough."""
        fewest = int(sizes.min())
        group, arm = np.unravel_index(sizes.argmin(), sizes.shape)
        return note(
            "too_thin",
            "{group} has {fewest} image(s) {state} it, and needs {more} more"
            + (" (about {needed:,} images in all, at these rates)" if fewest else ""),
            group=rows.contrast.labels[group],
            fewest=fewest,
            state="with" if arm == TREATED else "without",
            more=self.min_cell - fewest,
            needed=math.ceil(len(rows.frame) * self.min_cell / fewest) if fewest else None,
        )


def _passed_on(parts: Parts[Screened], rows: Rows, by_group: bool) -> Iterator[Diagnostic]:
    """How columns were read, what the search added, and one warning of each code."""

    def name(key: tuple[str, Any]) -> str:
        return f"{key[0]} in {key[1]}" if by_group else key[0]

    for key, part in parts.fitted.items():
        for one in part.diagnosed:
            if one.code == "searched_terms":
                yield note(one.code, "{part}: {found}", part=name(key), found=one)
            elif one.code in ("recall_read", COLUMN_READ):
                yield one
    yield from parts.warnings("table['reason']", rows.diagnostics, name)
