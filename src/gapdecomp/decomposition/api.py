"""The entry point of the decomposition."""

from __future__ import annotations

from typing import Any

from gapdecomp._typing import Seed
from gapdecomp.decomposition.estimator import Options
from gapdecomp.decomposition.fit import fit_rows
from gapdecomp.decomposition.groups.fitting import fit_groups, joined
from gapdecomp.decomposition.result import Decomposition
from gapdecomp.decomposition.sample import MIN_CELL, read_question
from gapdecomp.diagnostics import issue, unused_options
from gapdecomp.inference.bootstrap import Bootstrap
from gapdecomp.inputs.bins import are_many


def decompose(
    formula: str,
    data: Any,
    *,
    covariates: Any = None,
    settings: Any = None,
    annotations: Any = None,
    focal: Any = None,
    reference: Any = None,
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
) -> Decomposition | Any:
    """Split a group gap in an outcome into baseline, prevalence, effect and selection.

    This is Yu and Elwert's causal decomposition. It assumes that, given the group and the
    covariates, having the treatment is unrelated to the outcomes a row would have with and without
    it, and that every row could have had either. Image features enter net of the class's own mark
    on them, which is this package's extension.

    Parameters
    ----------
    formula : str
        ``"outcome ~ treatment | group"``. The bar introduces the group, not fixed effects;
        ``a * b`` crosses two columns. A treatment with three or more levels of text, a categorical
        one or ``C(x)`` makes each level a class. That extension is ours. It has no ``baseline``
        unless ``untreated`` is given, and refuses ``conditional_on``, ``nuisance`` and
        ``method="parametric"``.
    data : pandas, polars or pyarrow table
    covariates : names, formula right-hand side, DataFrame, 2-D array or Embeddings, optional
        What else is known of each image. Named columns are annotations, which the class cannot
        change. Vectors, scores from ``concept_scores`` and any array that is not all 0 and 1 are
        read as ``settings``. A list may mix these forms. Embeddings, and a frame whose index is
        named ``id``, join on ``data[id]``; arrays match by position.
    settings : like ``covariates``, optional
        Whatever is read off the image, and kinds of the class. What the class does to every
        group's settings alike counts as part of the class, and a group's departure from that as
        selection. ``by_setting()`` splits the recall gap by them.
    annotations : like ``covariates``, optional
        Covariates that the class cannot change, whatever their form: an array of ages, say.
    focal, reference : optional
        The levels to compare; every gap is focal minus reference. With two levels the reference
        defaults to the first in sorted or categorical order.
    id : str
        The column on which Embeddings are joined, and by which two fits' rows are matched.
    untreated : optional
        The level that means "no class", for a class in words or in other codes than 0 and 1.
    untreated_outcome : float, optional
        Fix the outcome of untreated rows at this value, which leaves three components.
    correct_value : {1, 0}, optional
        The value of a binary outcome that marks a right answer, for ``rates()`` and
        ``by_error()``: 0 for an outcome such as ``missed``. The default is 1, or the one value
        that the outcome has without the class.
    min_cell : int
        Of many classes, those with fewer rows in either group are pooled into one; of a
        setting's kinds, those with fewer in both.
    conditional_on : like ``covariates``, optional
        A few variables to hold fixed. Adds the ``distribution`` component.
    method : {"crossfit", "parametric"}
        Ridge models with group-specific slopes, which leave each row or cluster out of its own
        prediction; or cdgd's in-sample models.
    search : bool
        Let the ridge models add the steps and products that they miss, and use the survey weights
        where those depend on the class or the outcome. Other models never do either.
    outcome_model, propensity_model : scikit-learn estimators, optional
        Cross-fitted in place of the ridge models, on the group, the standardised covariates and
        their products.
    nuisance : DataFrame, optional
        Your own predictions by row, in the columns ``propensity``, ``untreated`` and ``treated``.
    folds, repeats : int
        For your own estimators: the folds, and how many splits to average over.
    weights, cluster : column name or array, optional
        Survey weights, and the units within which rows may be dependent.
    checked : column name or array, optional
        If the group is a guess: the true group of the rows that someone checked, and missing for
        the others. Every estimate is then of the true groups.
    check_probability : column name or array, optional
        Each checked row's chance of being drawn, if they were not drawn alike.
    coordinates : two column names, optional
        Where each row is, for errors that hold when near places are alike. They are degrees if
        named like ``("lon", "lat")``, and otherwise planar.
    bins : int or list of floats, optional
        Cuts a continuous group into so many equal parts, or at these points.
    trim : float or pair of floats
        Leave out rows whose propensity is nearer than this to 0 or 1; that changes ``total`` too.
        With ``conditional_on`` it also applies to the probability of being in the focal group,
        for which a pair gives a separate threshold.
    clip : float or "auto"
        Keep cross-fitted propensities this far from 0 and 1. ``"auto"`` is 0.01, or less for a
        rare class.
    bootstrap : int
        The number of draws; 0 gives analytic errors.
    interval : {"percentile", "basic", "normal", "bca"}
    refit : bool or "auto"
        Whether each draw refits the models, or keeps their predictions. ``"auto"`` refits the
        built-in models, up to 200 covariate columns and 10 classes, if the settings are few.
    rng : int, Generator or None
        Seeds the bootstrap, and nothing else.
    n_jobs : int, optional
        Workers for the bootstrap, as in joblib. It does not change the result.
    progress : bool
        Show the bootstrap's progress on stderr.

    Returns
    -------
    Decomposition
        A ``ClassDecomposition`` for a treatment with many levels. With three or more ``bins``
        and no ``focal``, the result is that of ``decompose_groups``, with a ``trend()``.

    References
    ----------
    Yu and Elwert (2025), doi:10.1214/24-AOAS1990.

    Examples
    --------
    >>> import gapdecomp
    >>> df = gapdecomp.datasets.simulate_cooking(5000)
    >>> result = gapdecomp.decompose("correct ~ cooking | gender", df, covariates="outdoors")
    >>> result.params.index.tolist()
    ['total', 'baseline', 'prevalence', 'effect', 'selection']
    >>> result.params[["total", "selection"]].round(2).tolist()
    [-0.06, -0.07]
    """
    options = Options(
        method, search, outcome_model, propensity_model, nuisance, folds, repeats, trim, clip, refit
    )
    resampling = Bootstrap.read(bootstrap, interval, rng, n_jobs, progress)
    every = are_many(bins) and focal is None
    question, rows = read_question(
        formula,
        data,
        focal=focal,
        reference=reference,
        every=every,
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
    if every:
        pairs = fit_groups({question.outcome: rows}, question, reference, options, resampling)
        groups = joined(rows, question, reference, pairs.within(question.outcome))
        issue(groups.diagnosed)
        return groups
    fit = fit_rows(rows, question, resampling.seed, options, resampling)
    unused = {"min_cell": min_cell != MIN_CELL and not (question.classes or rows.settings)}
    ignored = unused_options(unused, "only kinds, and a class with many levels, are pooled")
    result = Decomposition.of(fit, [*rows.diagnostics, *ignored])
    issue(result.diagnosed)
    return result
