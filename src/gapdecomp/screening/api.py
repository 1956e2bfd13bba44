"""Which of many classes have the images for a decomposition, and what it finds where they do."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gapdecomp._typing import Seed
from gapdecomp.decomposition.estimator import Options
from gapdecomp.decomposition.fit import fit_rows
from gapdecomp.decomposition.sample import Question
from gapdecomp.decomposition.score import GAP, TREATED, Key
from gapdecomp.decomposition.wording import rests_on
from gapdecomp.diagnostics import COLUMN_READ, FEW_ROWS, distinct, issue, note, unused_options
from gapdecomp.errors import DataError, GapDecompError, IdentificationError, listing
from gapdecomp.inference.bootstrap import Bootstrap
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.rates import RECALL, GroupMeans, shortage
from gapdecomp.inference.sampling import as_sampled
from gapdecomp.inference.simultaneous import collect
from gapdecomp.inputs import arguments
from gapdecomp.inputs.frames import as_frame, resolve
from gapdecomp.inputs.rows import Group, Rows, Variable, prepare
from gapdecomp.inputs.terms import crossing
from gapdecomp.results.groups import Parts, gap_fact, not_identified, trends
from gapdecomp.screening.result import DECOMPOSED, TOO_THIN, Screen, Screened, planned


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
    plan, names = Bootstrap.read(0, "normal", rng, n_jobs, progress), arguments.names(classes)
    if isinstance(outcomes, str):
        outcomes = [outcomes.replace("{}", name) for name in names]
    absent = untreated if isinstance(untreated, Mapping) else [untreated] * len(names)
    columns, levels = _by_class(outcomes, names, "outcomes"), _by_class(absent, names, "untreated")
    questions = {
        name: Question(outcome or "", name, untreated_outcome, correct_value, level)
        for name, outcome, level in zip(names, columns, levels, strict=True)
    }
    group = crossing(arguments.names(group)) if isinstance(group, list | tuple) else str(group)
    every = Group(group, None, None, True, checked, check_probability, bins)
    read = {"covariates": covariates, "settings": settings, "annotations": annotations}
    read |= {"cluster": cluster, "coordinates": coordinates}
    rows = prepare(as_frame(data), [], group=every, features=True, id=id, **read)
    if len(rows.levels) < 2 or not names or set(rows.crossing.names) & set(names):
        raise DataError(f"Screening needs two levels of {group!r}, and a class other than it.")
    others, zero = rows.against(reference, focal)
    groups = [rows.levels[code] for code in others]
    work = _Screener(rows, zero, questions, Options(search=search), plan, min_cell, accuracy)
    keys = [(name, level) for name in names for level in groups]
    parts = Parts.run(("class", "group"), keys, work, plan, "classes")

    def part_name(key: tuple[str, Any]) -> str:
        return f"{key[0]} in {key[1]}" if len(groups) > 1 else key[0]

    notes = (
        note(one.code, "{part}: {found}", part=part_name(key), found=one) if searched else one
        for key, part in parts.fitted.items()
        for one in part.diagnosed
        if (searched := one.code == "searched_terms") or one.code in ("recall_read", COLUMN_READ)
    )
    given = {"cluster": cluster is not None, "correct_value": correct_value is not None}
    why = "without outcomes, detectable gaps assume independent images and the given accuracy"
    named = focal is not None or reference is not None
    result = Screen(
        nobs=len(rows),
        _title=f"Screen of {len(names):,} class{'es' * (len(names) > 1)} by {group}",
        _facts={
            "Gap": gap_fact(rows, rows.levels[zero], named=named),
            "Rows": rows.describe(),
            "Power": f"{power:.0%} for one two-sided 5% test; p-values adjusted by {adjust}",
        },
        diagnosed=distinct(
            rows.diagnostics,
            unused_options({} if any(columns) else given, why),
            notes,
            parts.warnings("table['reason']", rows.diagnostics, part_name),
            trends(rows, ["class", "rate"], dict(work.recalls(parts)) if rows.bins else {}),
        ),
        reference=rows.levels[zero],
        _groups=groups,
        _parts=parts,
        _power=power,
        _adjust=adjust,
    )
    issue(result.diagnosed)
    return result


def _by_class(given: Any, classes: list[str], argument: str) -> list[Any]:
    """Each class's value or None, from a list in their order or a mapping."""
    if given is None or isinstance(given, Mapping):
        named = {resolve(name, classes): value for name, value in (given or {}).items()}
        if strangers := [name for name in named if name not in classes]:
            raise GapDecompError(f"{argument} names {listing(strangers)}, not among the classes.")
        return list(map(named.get, classes))
    if len(given) != len(classes):
        raise GapDecompError(f"There are {len(given)} {argument} for {len(classes)} classes.")
    return list(given)


@dataclass(frozen=True, eq=False)
class _Screener:
    """Screens one class in one pair of groups. A question with no outcome is only counted."""

    rows: Rows
    reference: int
    questions: dict[str, Question]
    options: Options
    plan: Bootstrap
    min_cell: int
    accuracy: float

    def _of_class(self, rows: Rows, name: str) -> Rows:
        question, rows = self.questions[name], rows.without(resolve(name, rows.frame.columns))
        counted = [Variable(name, "class", untreated=question.untreated)]
        rows = rows.require(question.variables if question.outcome else counted, empty_allowed=True)
        outcomes = [rows[question.outcome]] if question.outcome else []
        return as_sampled(rows, rows[name], outcomes) if len(rows) else rows

    def __call__(self, key: tuple[str, Any]) -> Screened:
        name, group = key
        question, pair = self.questions[name], (self.rows.levels.index(group), self.reference)
        if self.rows.checks is None:
            rows = self._of_class(self.rows.pair(*pair), name)
        else:  # any row may truly be in the pair
            rows = self._of_class(self.rows, name).pair(*pair)
        sizes = rows.count(2 * rows.group + rows[name].astype(np.intp), 4).reshape(2, 2)
        # Until the guesses have been tried on an outcome, only the checked rows can be counted on.
        sure = sizes * (rows.copies.probabilities.mean() if rows.copies and len(rows) else 1)
        errors = planned(sure, self.accuracy, false_alarms=question.untreated_outcome is None)
        if thin := shortage(rows, self.min_cell, name):
            return Screened(sizes, TOO_THIN, errors, (thin,))
        if not question.outcome:
            return Screened(sizes, "enough images", errors)
        try:
            fit = fit_rows(rows, question, self.plan.seed, self.options)
        except IdentificationError as error:
            return Screened(sizes, "not identified", errors, (not_identified(error),))
        except DataError as error:
            raise DataError(f"For {name}: {error}") from error
        # The counts show which rows the class lacks.
        found = [*(one for one in rows.diagnostics if one.code == COLUMN_READ), *fit.diagnostics]
        if fit.binary:
            wording = "recall_gap reads an outcome of {right} as a right answer (correct_value)."
            found.append(note("recall_read", wording, right=fit.correct_value))
        mean = Key("cell_mean", GAP, TREATED)
        gap = fit.rate_gap(RECALL) if fit.binary else fit.estimates.select([mean])
        terms = collect({t: fit.estimates.select([t]) for t in fit.terms} | {"recall_gap": gap})
        doubts = [note("rests_on", "{text}", text=text) for text in [rests_on(fit)] if text]
        reasons = distinct((one for one in found if one.severity), doubts)
        return Screened(sizes, DECOMPOSED, terms, reasons, tuple(found), fit.assumption)

    def recalls(self, parts: Parts[Screened]) -> Iterator[tuple[tuple[str, str], Estimates]]:
        """Every group's recall, or mean outcome, for each class that was decomposed in some."""
        decomposed = {key[0]: own for key, own in parts.fitted.items() if own.status == DECOMPOSED}
        for name, part in decomposed.items():
            rows = self._of_class(self.rows, name)
            right = [one.values["right"] for one in part.diagnosed if one.code == "recall_read"]
            outcome = rows[self.questions[name].outcome]
            means = GroupMeans.of(rows, 1 - outcome if right == [0] else outcome, rows[name] == 1)
            yield (name, RECALL.name if right else "mean"), means.estimates(rates=bool(right))
