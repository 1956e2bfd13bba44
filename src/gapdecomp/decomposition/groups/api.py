"""The entry point of the decomposition for several groups."""

from __future__ import annotations

from typing import Any

from gapdecomp._typing import Seed
from gapdecomp.decomposition.estimator import Options
from gapdecomp.decomposition.groups.fitting import fit_groups, joined
from gapdecomp.decomposition.groups.result import GroupDecompositions
from gapdecomp.decomposition.sample import MIN_CELL, read_question
from gapdecomp.diagnostics import issue
from gapdecomp.inference.bootstrap import Bootstrap


def decompose_groups(
    formula: str,
    data: Any,
    *,
    reference: Any = None,
    covariates: Any = None,
    settings: Any = None,
    annotations: Any = None,
    id: str = "id",
    untreated: Any = None,
    untreated_outcome: float | None = None,
    correct_value: int | None = None,
    min_cell: int = MIN_CELL,
    conditional_on: Any = None,
    method: str = "crossfit",
    search: bool = True,
    outcome_model: Any = None,
    propensity_model: Any = None,
    nuisance: Any = None,
    folds: int = 5,
    repeats: int = 1,
    weights: Any = None,
    cluster: Any = None,
    checked: Any = None,
    check_probability: Any = None,
    coordinates: Any = None,
    bins: Any = None,
    trim: float | tuple[float, float] = 0.0,
    clip: float | str = "auto",
    bootstrap: int = 0,
    interval: str = "percentile",
    refit: bool | str = "auto",
    rng: Seed = 0,
    n_jobs: int | None = None,
    progress: bool = False,
) -> GroupDecompositions:
    """Decompose each group's gap from one reference, with simultaneous intervals and joint tests.

    ``result[group]`` is what ``decompose`` gives for that group and the reference: the
    decomposition of Yu and Elwert (2025), doi:10.1214/24-AOAS1990.

    Parameters
    ----------
    formula : str
        ``"outcome ~ treatment | group"``, where the group may cross columns: ``gender * race``.
    data : pandas, polars or pyarrow table
    reference : optional
        By default the first of two groups, and the largest of more. A crossed one is a tuple of
        levels, or text such as ``"male * White"``.
    min_cell : int
        A group with fewer rows with the class, or without it, is left out and listed in
        ``skipped``. Of many classes, those with fewer rows are pooled, in each pair of groups.
    covariates, settings, annotations, id, untreated, untreated_outcome, correct_value
        As in ``decompose``.
    conditional_on, method, search, outcome_model, propensity_model, nuisance
        As in ``decompose``.
    folds, repeats, weights, cluster, trim, clip, bootstrap, interval, refit, rng, progress
        As in ``decompose``.
    checked, check_probability, coordinates, bins
        As in ``decompose``.
    n_jobs : int, optional
        Workers for the groups' fits or, with a bootstrap, for its draws.

    Examples
    --------
    >>> import gapdecomp
    >>> df = gapdecomp.datasets.simulate_cooking(5000)
    >>> result = gapdecomp.decompose_groups(
    ...     "correct ~ cooking | gender * kitchen", df, reference=("female", 0)
    ... )
    >>> list(result)
    ['female * kitchen=1', 'male * kitchen=0', 'male * kitchen=1']
    """
    options = Options(
        method, search, outcome_model, propensity_model, nuisance, folds, repeats, trim, clip, refit
    )
    resampling = Bootstrap.read(bootstrap, interval, rng, n_jobs, progress)
    question, rows = read_question(
        formula,
        data,
        reference=reference,
        every=True,
        untreated=untreated,
        untreated_outcome=untreated_outcome,
        correct_value=correct_value,
        min_cell=min_cell,
        covariates=covariates,
        settings=settings,
        annotations=annotations,
        conditional_on=conditional_on,
        weights=weights,
        cluster=cluster,
        checked=checked,
        check_probability=check_probability,
        coordinates=coordinates,
        bins=bins,
        id=id,
    )
    pairs = fit_groups({question.outcome: rows}, question, reference, options, resampling)
    result = joined(rows, question, reference, pairs.within(question.outcome))
    issue(result.diagnosed)
    return result
