"""Which of many classes have the images for a decomposition, and what it finds where they do."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Seed
from gapdecomp.decomposition.estimator import Options
from gapdecomp.decomposition.sample import Question
from gapdecomp.diagnostics import FEW_ROWS, unused_options
from gapdecomp.errors import DataError, GapDecompError, listing
from gapdecomp.inference.jobs import gather, root_seed
from gapdecomp.inputs import arguments
from gapdecomp.inputs.formula import crossed_names, crossing
from gapdecomp.inputs.frames import as_frame, resolve
from gapdecomp.inputs.rows import Group, prepare
from gapdecomp.screening.result import Screen
from gapdecomp.screening.screener import Screener, pass_on, prepared_pairs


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
    untreated_outcome, correct_value, search, cluster
        As in ``decompose``.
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
        accuracy in every cell. The default is the worst case. For selection they also assume
        the worst of the settings, whichever those will be.
    id, rng, n_jobs, progress
        As in ``decompose``.

    Returns
    -------
    Screen

    Raises
    ------
    DataError
        If a column is missing or unusable, the group has one level, or no class is named.
    GapDecompError
        If ``outcomes`` or ``untreated`` does not match the classes, or an option is out of range.

    References
    ----------
    Yu and Elwert (2025), doi:10.1214/24-AOAS1990, for the decompositions.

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
    arguments.choice(adjust, "adjust", ("holm", "bh", "fdr_bh", "none"))
    frame = as_frame(data)
    remarks = Remarks()
    names = arguments.names(classes)
    measured = _outcomes(outcomes, names)
    absent = (
        _by_class(untreated, names, "untreated")
        if isinstance(untreated, Mapping)
        else dict.fromkeys(names, untreated)
    )
    group = crossing(arguments.names(group)) if isinstance(group, list | tuple) else str(group)
    factors = crossed_names(group, frame.columns)
    every = Group(group, every=True)
    rows = prepare(
        frame,
        [],
        group=every,
        covariates=covariates,
        settings=settings,
        annotations=annotations,
        features=True,
        cluster=cluster,
        id=id,
    )
    remarks.extend(rows.diagnostics)
    if len(rows.levels) < 2 or not names or set(factors) & set(names):
        raise DataError(
            f"Screening needs two or more levels of {group!r}, and at least one class other than "
            "it."
        )
    if not measured:
        given = {"cluster": cluster is not None, "correct_value": correct_value is not None}
        why = "without outcomes, detectable gaps assume independent images and the given accuracy"
        remarks.extend(unused_options(given, why))
    others, zero = rows.against(reference, focal)

    questions = {
        name: Question(outcome, name, untreated_outcome, correct_value, absent.get(name))
        for name, outcome in measured.items()
    }
    pairs = prepared_pairs(rows, others, zero) if questions and rows.covariates else {}
    work = Screener(
        rows,
        zero,
        pairs,
        questions,
        absent,
        Options(search=search),
        min_cell,
        accuracy,
        untreated_outcome is None,
        root_seed(rng),
    )
    tasks = [(name, other) for name in names for other in others]
    findings = gather(work, tasks, n_jobs, label="classes", progress=progress)
    pass_on(findings, remarks, named_groups=len(others) > 1)
    gap = f"each level of {group} minus level {rows.levels[zero]}"
    if focal is None and reference is None:
        gap += (
            " (the largest)" if len(rows.levels) > 2 else " (inferred from the order of the levels)"
        )
    result = Screen(
        nobs=len(rows),
        _title=f"Screen of {len(names)} class(es) by {group}",
        _facts={
            "Gap": gap,
            "Rows": rows.describe(),
            "Power": f"{power:.0%} for one two-sided 5% test; p-values adjusted by {adjust}",
        },
        diagnosed=remarks,
        _findings=tuple(findings),
        _power=power,
        _adjust=adjust,
        _reference=rows.levels[zero],
    )
    remarks.emit()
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
