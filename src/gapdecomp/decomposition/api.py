"""The entry points: the decomposition of one gap, and of every group's gap from a reference."""

from typing import Any

from gapdecomp._typing import Seed
from gapdecomp.decomposition.estimator import Options
from gapdecomp.decomposition.fit import fit_rows
from gapdecomp.decomposition.groups import GroupDecompositions, GroupPairs
from gapdecomp.decomposition.result import Decomposition
from gapdecomp.decomposition.sample import MIN_CELL, Question, class_levels
from gapdecomp.diagnostics import issue, unused_options
from gapdecomp.inference.bootstrap import Bootstrap
from gapdecomp.inference.sampling import as_sampled
from gapdecomp.inputs.frames import as_frame
from gapdecomp.inputs.groups import are_many
from gapdecomp.inputs.rows import Group, prepare
from gapdecomp.inputs.terms import parse

_EVERY = object()  # as the focal group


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

    This is the causal decomposition of Yu and Elwert (2025), doi:10.1214/24-AOAS1990. It assumes
    that, given the group and the covariates, having the class is unrelated to the outcomes that a
    row would have with it and without, and that every row could have had either. Image features
    enter net of the class's own mark on them, which is this package's extension.

    Parameters
    ----------
    formula : str
        ``"outcome ~ class | group"``. The bar introduces the group, not fixed effects, and
        ``a * b`` crosses two columns. With three or more levels of text, or as ``C(x)``, each level
        is a class. That extension is ours, and has a ``baseline`` only if ``untreated`` is given.
    data : pandas, polars or pyarrow table
    covariates : names, formula right-hand side, DataFrame, 2-D array or Embeddings, optional
        What else is known of each image; a list may mix these forms. Named columns are read as
        ``annotations``. Vectors, concept scores and arrays not all 0 and 1 are ``settings``.
    settings : like ``covariates``, optional
        What is read off the image, and kinds of the class. What the class does to every group's
        settings alike counts as part of the class, and a group's departure from that as selection.
    annotations : like ``covariates``, optional
        Covariates that the class cannot change, whatever their form: an array of ages, say.
    focal, reference : optional
        Every gap is focal minus reference. Of two levels, the first is the default reference.
    id : str
        The column that joins Embeddings, or a frame indexed by it, and matches two fits' rows.
    untreated : optional
        The level that means "no class", for a class in words or in other codes than 0 and 1.
    untreated_outcome : float, optional
        Fix the outcome of rows without the class at this value, which leaves three components.
    correct_value : {1, 0}, optional
        The value of a 0/1 outcome that marks a right answer: 0 for one such as ``missed``. The
        default is 1, or the one value that the outcome has without the class. The summary speaks
        of accuracy if this is given, or if the outcome is named like ``correct``.
    min_cell : int
        Classes with fewer rows in either group are pooled, as are kinds with fewer in both.
    conditional_on : like ``covariates``, optional
        A few variables to hold fixed. Adds the ``distribution`` component.
    method : {"crossfit", "parametric"}
        Ridge models with each group's own slopes, which leave each row or cluster out of its own
        prediction; or the in-sample models of R's cdgd.
    search : bool
        Let the ridge models add the steps and products that they miss, and use the survey weights
        where those depend on the class or the outcome.
    outcome_model, propensity_model : scikit-learn estimators, optional
        Cross-fitted in their place, on the group, the standardised covariates and their products.
    nuisance : DataFrame, optional
        Your own predictions by row, in the columns ``propensity``, ``untreated`` and ``treated``.
    folds, repeats : int
        For your own estimators: the folds, and how many splits to average over.
    weights, cluster : column name or array, optional
        Survey weights, and the units within which rows may be dependent.
    checked, check_probability : column name or array, optional
        If the group is a guess: the true group where someone checked it, and else missing; and each
        such row's chance of being drawn, unless all had the same. Estimates are of the true groups.
    coordinates : two column names, optional
        For errors that hold when near places are alike. In degrees if named like ``lon`` and
        ``lat``, and otherwise planar.
    bins : int or list of floats, optional
        Cuts a continuous group into so many equal parts, or at these points. With three or more
        and no ``focal``, the result is that of ``decompose_groups``.
    trim : float or pair of floats
        Leave out rows whose propensity is nearer than this to 0 or 1; that changes ``total`` too.
        With ``conditional_on``, it or the second of a pair also bounds each group's probability.
    clip : float or "auto"
        Keep propensities this far from 0 and 1. ``"auto"`` is 0.01, or less for a rare class.
    bootstrap : int
        The number of draws; 0 gives analytic errors.
    interval : {"percentile", "basic", "normal", "bca"}
    refit : bool or "auto"
        Whether each draw refits the models. ``"auto"`` refits the built-in ones, up to 200
        covariate columns and 10 classes, if the settings are few.
    rng, n_jobs, progress
        The bootstrap's seed, its workers as in joblib, and whether to show its progress.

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
    models = (outcome_model, propensity_model, nuisance)
    options = Options(method, search, *models, folds, repeats, trim, clip, refit)
    plan = Bootstrap.read(bootstrap, interval, rng, n_jobs, progress)
    frame = as_frame(data)
    shape = "outcome ~ treatment | group"
    parsed = parse(formula, shape, frame.columns, classes=True, crossed=True)
    (outcome,), (name,) = parsed.left, parsed.right
    every = focal is _EVERY or (focal is None and are_many(bins))
    sides = (None if every else focal, reference)
    group = Group(parsed.group, *sides, every, checked, check_probability, bins)
    classes = class_levels(frame, name, parsed.categorical, group, untreated)
    question = Question(
        outcome, name, untreated_outcome, correct_value, untreated, classes, min_cell
    )
    read = {"covariates": covariates, "settings": settings, "annotations": annotations}
    read |= {"conditional_on": conditional_on}
    read |= {"weights": weights, "cluster": cluster, "coordinates": coordinates}
    rows = prepare(frame, question.variables, group=group, features=True, id=id, **read)
    special = options.check(rows, question)
    rows = as_sampled(rows, rows[name], [rows[outcome]], draws=bootstrap, uncorrected=special)
    result: Decomposition | GroupDecompositions
    if every:
        result = GroupPairs({outcome: rows}, question, reference, options, plan).joined(outcome)
    else:
        fit = fit_rows(rows, question, plan.seed, options, plan)
        unused = {"min_cell": min_cell != MIN_CELL and not (classes or rows.settings)}
        ignored = unused_options(unused, "only kinds, and a class with many levels, are pooled")
        result = Decomposition.of(fit, [*rows.diagnostics, *ignored])
    if focal is not _EVERY:  # so that warnings point to the user's own line
        issue(result.diagnosed)
    return result


def decompose_groups(
    formula: str, data: Any, *, reference: Any = None, **options: Any
) -> GroupDecompositions:
    """Decompose each group's gap from one reference, with simultaneous intervals and joint tests.

    ``result[group]`` is what ``decompose`` gives for that group and the reference.

    Parameters
    ----------
    formula : str
        ``"outcome ~ class | group"``, where the group may cross columns: ``gender * race``.
    data : pandas, polars or pyarrow table
    reference : optional
        By default the first of two groups, and the largest of more. A crossed one is a tuple of
        levels, or text such as ``"male * White"``.
    **options
        Those of ``decompose``, but for ``focal``. A group with under ``min_cell`` rows with the
        class, or without it, is listed in ``skipped``. ``n_jobs`` also shares out the groups.

    Examples
    --------
    >>> import gapdecomp
    >>> df = gapdecomp.datasets.simulate_cooking(5000)
    >>> formula = "correct ~ cooking | gender * kitchen"
    >>> list(gapdecomp.decompose_groups(formula, df, reference=("female", 0)))
    ['female * kitchen=1', 'male * kitchen=0', 'male * kitchen=1']
    """
    result: Any = decompose(formula, data, focal=_EVERY, reference=reference, **options)
    issue(result.diagnosed)
    return result
