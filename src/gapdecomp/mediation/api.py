"""The entry point of mediation."""

from dataclasses import replace
from typing import Any

import numpy as np

from gapdecomp._typing import Array, Seed
from gapdecomp.diagnostics import Diagnostics, distinct, effective_count, issue, unused_options
from gapdecomp.errors import DataError, GapDecompError, IdentificationError, quoted
from gapdecomp.inference.bootstrap import Bootstrap, Resampler, inference_fact
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.influence import by_name
from gapdecomp.inference.intervals import Guard, Proportion
from gapdecomp.inference.redundancy import usable_design
from gapdecomp.inference.regression import check_support
from gapdecomp.inputs import arguments, coding
from gapdecomp.inputs.frames import as_frame
from gapdecomp.inputs.groups import Contrast
from gapdecomp.inputs.rows import Group, Rows, Variable, prepare
from gapdecomp.inputs.terms import parse
from gapdecomp.mediation import linear
from gapdecomp.mediation.natural import Change, NaturalModel
from gapdecomp.mediation.result import Mediation
from gapdecomp.mediation.system import Chain, System

Model = linear.LinearModel | NaturalModel


def mediate(
    formula: str,
    data: Any,
    *,
    mediator: Any,
    moderator: str | None = None,
    covariates: Any = None,
    focal: Any = None,
    reference: Any = None,
    interaction: bool | None = None,
    link: str = "identity",
    x_values: tuple[float, float] | None = None,
    weights: Any = None,
    cluster: Any = None,
    bootstrap: int = 1000,
    interval: str = "percentile",
    cov_type: str = "auto",
    id: str = "id",
    rng: Seed = 0,
    n_jobs: int | None = None,
    progress: bool = False,
) -> Mediation:
    """Split the effect of x on y into a direct part and a part through one or more mediators.

    The parts are natural effects, which hold whether or not y's slope on a mediator changes with x.
    By default they are the pure direct and the total indirect effect; ``steps()`` has Baron and
    Kenny's regressions. direct + indirect = total exactly. The parts are causal only if nothing
    unmeasured affects two of x, a mediator and y.

    Parameters
    ----------
    formula : str
        ``"y ~ x"``.
    data : pandas, polars or pyarrow table
    mediator : str or list of str
        Several act in parallel: none affects another.
    moderator : str, optional
        Every path may change with it. The terms, such as ``indirect | site=b``, are then given at
        each of its levels, or at a number's 16th, 50th and 84th percentiles; and so are their
        differences, such as ``indirect | site=b - a``. The equations are linear.
    covariates : as in ``decompose``, optional
        They enter every equation. In the linear equations, many levels cost little time.
    focal, reference : optional
        The levels of x to compare, coded 1 and 0. An x with three or more categories needs both.
    interaction : bool, optional
        By default, y's slope on each mediator may change with x. True also lists both versions of
        each effect, and makes ``direct`` and ``indirect`` their averages (Imai, Keele and Tingley
        2010). False assumes one slope, as Baron and Kenny (1986) do.
    link : {"identity", "logit"}
        The model of y. With ``"logit"``, y is 0 or 1, effects are differences in probability, and
        the terms are those of ``interaction=True``. With either, a binary mediator has a logit.
    x_values : (float, float), optional
        With either of those, and an x of more than two values: the effects are of moving x from
        the first value to the second. By default, of one unit centred on x's mean.
    bootstrap : int
        The number of draws. With 0, errors come from the equations' joint covariance.
    cov_type : {"auto", "nonrobust", "HC0", "HC3"}
        For that covariance, ``steps()`` and ``sobel``, without clusters. ``"auto"`` is ``"HC3"``.
        ``"nonrobust"`` is the classical analysis, which has no interaction.
    weights, cluster, interval, id, rng, n_jobs, progress
        As in ``decompose``.

    Examples
    --------
    >>> import gapdecomp
    >>> card = gapdecomp.datasets.load_card()
    >>> result = gapdecomp.mediate("lwage ~ white", card, mediator="educ")
    >>> result.params.round(3)[["direct", "indirect", "total"]].tolist()
    [0.253, 0.058, 0.311]
    >>> result = gapdecomp.mediate("lwage ~ white", card, mediator="educ", interaction=True)
    >>> result.params.round(3)[["indirect_pure", "indirect_total"]].tolist()
    [0.098, 0.058]
    """
    plan = Bootstrap.read(bootstrap, interval, rng, n_jobs, progress)
    arguments.choice(cov_type, "cov_type", ("auto", *linear.COV_TYPES))
    logit = arguments.choice(link, "link", ("identity", "logit")) == "logit"
    if not isinstance(interaction, bool | np.bool_ | None):
        raise GapDecompError(f"interaction is True or False, not {quoted(interaction)}.")
    natural, classical = bool(interaction) or logit, cov_type == "nonrobust"
    given = {"interaction=True": interaction, "link='logit'": logit}
    if classical:
        why = "cov_type='nonrobust', which is for Baron and Kenny's equations"
        arguments.refuse(given | {"moderator": moderator is not None}, why)
    if moderator is not None:
        arguments.refuse(given, "a moderator: its equations are linear, with one version of each")
    if x_values is not None and not natural:
        raise GapDecompError("x_values needs interaction=True or link='logit'.")
    interaction = not classical if interaction is None else bool(interaction)

    frame = as_frame(data)
    parsed = parse(formula, "y ~ x", frame.columns)
    x, mediators, y = parsed.right[0], tuple(arguments.names(mediator)), parsed.left[0]
    chain = Chain(x, mediators, y)
    if not mediators or {x, y} & set(mediators):
        raise DataError(f"Name at least one mediator other than {x!r} and {y!r}.")
    moderators = arguments.names(moderator or [])
    if len(moderators) > 1:
        raise DataError("Name one moderator. For several, make a column of their combinations.")
    pair = None if focal is None and reference is None else Group(x, focal, reference)
    variables = [] if pair else [Variable(x, "predictor", "predictor")]
    variables += [Variable(name, "number or pair", "mediator") for name in mediators]
    variables += [Variable(y, "number or pair", "outcome")]
    variables += [Variable(name, "label", "moderator") for name in moderators]
    rows = prepare(
        frame, variables, group=pair, covariates=covariates, weights=weights, cluster=cluster, id=id
    )
    rows = rows.with_values(x, rows.group.astype(float)) if pair else rows
    rows = rows.take(rows.weights_or_ones > 0)
    system, found = _system(rows, chain, cov_type, absorbing=not natural)

    model: Model
    steps, compared, by = None, None, None
    if natural:
        change, beyond = Change.of(rows, x, x_values)
        model = NaturalModel.of(rows, chain, system, change, interaction, logit)
        terms, slopes = model.terms_and_slopes(rows.keys)
        steps, compared, found = (model.step_labels, [slopes]), change.labels, found + beyond
    else:
        values = rows.column(moderators[0]) if moderators else None
        model = linear.LinearModel.of(chain, system, values, interaction)
        terms, by = model.terms(rows.keys), model.moderator
    if system.small_sample and not moderators and len(np.unique(rows[x])) == 2:
        terms = terms.guarded(_guards(rows, chain, 1 if natural else np.ptp(rows[x])))
    estimates, failed = _resampled(rows, model, terms, plan)

    result = Mediation(
        nobs=len(rows),
        _title=f"Mediation of {y} ~ {x} through {', '.join(mediators)}",
        _facts=_facts(rows, model, system, estimates),
        diagnosed=distinct(found, failed),
        _estimates=estimates,
        _contrast=_contrast(rows, x),
        _chain=chain,
        _cov_type=system.cov_type,
        _system=None if natural or by else replace(system),  # without its cached fits
        _steps=steps,
        _compared=compared,
        _logit=logit,
        _moderator=by,
    )
    issue(result.diagnosed)
    return result


def _system(rows: Rows, chain: Chain, cov_type: str, absorbing: bool) -> tuple[System, Diagnostics]:
    """The centred variables, once each is known to vary apart from the others.

    With ``absorbing``, covariates of many levels are kept out of the matrix.
    """
    roles = {chain.x: "predictor", **dict.fromkeys(chain.mediators, "mediator"), chain.y: "outcome"}
    centred = {f"{role} {name!r}": rows[name] - rows[name].mean() for name, role in roles.items()}
    if flat := [name for name, values in centred.items() if np.ptp(values) == 0]:
        raise IdentificationError(f"The {flat[0]} is constant, so it has no effect to estimate.")
    x, clusters, weights = rows[chain.x], rows.cluster_codes, rows.weights_or_ones
    unused = unused_options({"cov_type": cov_type != "auto"}, "errors are clustered")
    cov_type = "HC0" if rows.clusters else "HC3" if cov_type == "auto" else cov_type
    covariates, absorption, dropped = usable_design(rows, centred, absorbing=absorbing)
    matrix, first = np.column_stack([covariates, *centred.values()]), covariates.shape[1]
    problems = [
        f"The {name} is an exact linear function of the other variables, so the paths cannot be "
        "estimated. Remove the redundant variable."
        for name in centred
    ]
    count, factors = len(chain.mediators), absorption.factors
    system = System(matrix, first, count, weights, cov_type, clusters, factors)
    system.check(first, problems)
    if len(sides := np.unique(x)) == 2 and not all(np.ptp(rows.keys.units[x == s]) for s in sides):
        unit = "cluster" if rows.clusters else "row"
        raise IdentificationError(
            f"One value of {chain.x} occurs in one {unit} only; a variance needs at least two."
        )
    found = distinct(rows.diagnostics, unused if rows.clusters else (), dropped)
    if rows.covariates:
        deviations = (x - np.average(x, weights=weights)) * np.sqrt(weights)
        found += check_support(chain.x, deviations, system.fits[0].basis[:, first], clusters)
    return system, found


def _guards(rows: Rows, chain: Chain, span: float) -> dict[str, Guard]:
    """A side of x whose 0/1 outcome or mediator hardly varies would seem to be known exactly."""
    second = rows[chain.x] == rows[chain.x].max()

    def rate(name: str, side: Array, sign: int) -> Proportion:
        weights = rows.weights_or_ones[side]
        mean = np.average(rows[name][side], weights=weights)
        return Proportion(sign / span, mean, effective_count(weights))

    gaps = dict.fromkeys(("total", "direct", "direct_pure", "direct_total"), chain.y)
    gaps |= dict(zip(chain.each("a"), chain.mediators, strict=True))
    return {
        term: Guard((rate(name, second, 1), rate(name, ~second, -1)))
        for term, name in gaps.items()
        if coding.is_binary(rows[name])
    }


def _resampled(
    rows: Rows, model: Model, terms: Estimates, plan: Bootstrap
) -> tuple[Estimates, Diagnostics]:
    """Draws allow for few rows, clusters and events wherever ``terms`` do."""
    system = model.system
    shown = linear.without_empty_proportion(terms, system)
    if not plan.draws:
        return shown, ()
    # Residuals stand for the covariates, whose columns may be absorbed.
    content = [system.matrix[:, system.x :], system.weights, *(f.residuals for f in system.fits)]
    separated = ", or separated a logit" if system.logits else ""
    resampler = Resampler(len(rows), rows.keys.ranked_units(*content))
    required = [name != linear.PROPORTION for name in terms.names]
    cause = f"{model.chain.x} or a mediator did not vary{separated}"
    draws, failed = plan.run(model, resampler, required=required, cause=cause)
    named = by_name(terms.names, draws)
    return linear.with_draws(shown, named, plan.interval, widen=system.small_sample), failed


def _facts(rows: Rows, model: Model, system: System, estimates: Estimates) -> dict[str, str]:
    facts = {"Gap": str(rows.direction or ""), "Rows": rows.describe()}
    facts |= {"Weights": rows.weights_name or "", **model.facts}
    facts["Models"] += f"; {system.x + system.absorption.rank - 1} covariate column(s)"
    analytic = "delta method on the equations' joint covariance"
    analytic += "" if rows.clusters else f" ({system.cov_type})"
    scheme = "bootstrap of clusters" if rows.clusters else "bootstrap of rows"
    scheme += ", widened to the jackknife's errors" * system.small_sample
    facts["Inference"] = inference_fact(estimates, analytic, scheme, rows.clustered_by)
    return {name: text for name, text in facts.items() if text}


def _contrast(rows: Rows, name: str) -> Contrast | None:
    """The groups that were named, or else the levels of x that are coded 1 and 0, if any."""
    x = rows[name]
    if rows.direction is not None or not coding.is_binary(x):
        return rows.direction
    codes, levels = coding.ordered_levels(rows.column(name))
    return Contrast(name, levels[codes[x.argmax()]], levels[codes[x.argmin()]], True)
