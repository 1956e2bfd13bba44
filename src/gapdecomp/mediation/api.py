"""The entry point of mediation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gapdecomp._typing import Array, Seed
from gapdecomp.diagnostics import Diagnostics, distinct, effective_count, issue, unused_options
from gapdecomp.errors import DataError, GapDecompError, IdentificationError, quoted
from gapdecomp.inference.bootstrap import Bootstrap, Resampler, inference_fact
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.moments import by_name
from gapdecomp.inference.rare_events import Guard, Proportion
from gapdecomp.inference.regression import check_support
from gapdecomp.inputs import arguments
from gapdecomp.inputs.coding import is_binary, ordered_levels
from gapdecomp.inputs.formula import parse
from gapdecomp.inputs.frames import as_frame
from gapdecomp.inputs.groups import Contrast
from gapdecomp.inputs.rows import Group, Rows, Variable, prepare
from gapdecomp.mediation import linear
from gapdecomp.mediation.linear import LinearModel
from gapdecomp.mediation.moderated import ModeratedModel, Moderator
from gapdecomp.mediation.natural import Change
from gapdecomp.mediation.natural_fit import NaturalModel
from gapdecomp.mediation.result import Mediation, ModeratedMediation
from gapdecomp.mediation.system import Chain, System, linear_system

Model = LinearModel | NaturalModel | ModeratedModel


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
    resampling = Bootstrap.read(bootstrap, interval, rng, n_jobs, progress)
    _check_options(interaction, link, x_values, cov_type)
    if moderator is not None and (interaction or link == "logit" or cov_type == "nonrobust"):
        raise GapDecompError(
            "With a moderator, the equations are linear and their errors robust, and each effect "
            "has one version. Leave out interaction=True, link='logit' and cov_type='nonrobust'."
        )
    frame = as_frame(data)
    parsed = parse(formula, "y ~ x", frame.columns)
    chain = Chain(parsed.right[0], tuple(arguments.names(mediator)), parsed.left[0])
    if not chain.mediators or {chain.x, chain.y} & set(chain.mediators):
        raise DataError(f"Name at least one mediator other than {chain.x!r} and {chain.y!r}.")
    paired = focal is not None or reference is not None
    moderating = [Variable(name, "label", "moderator") for name in arguments.names(moderator or [])]
    if len(moderating) > 1:
        raise DataError("Name one moderator. For several, make a column of their combinations.")
    rows = prepare(
        frame,
        [*(chain.variables[1:] if paired else chain.variables), *moderating],
        group=Group(chain.x, focal, reference) if paired else None,
        covariates=covariates,
        weights=weights,
        cluster=cluster,
        id=id,
    )
    if paired:
        rows = rows.with_values(chain.x, rows.group.astype(float))
    rows = rows.take(rows.weights_or_ones > 0)
    logit = link == "logit"
    natural = bool(interaction) or logit
    if interaction is None:
        interaction = cov_type != "nonrobust"
    clustered = rows.clusters is not None
    unused = unused_options({"cov_type": clustered and cov_type != "auto"}, "errors are clustered")
    cov_type = "HC0" if clustered else "HC3" if cov_type == "auto" else cov_type

    system, dropped = linear_system(rows, chain, absorbing=not natural)
    sides = _sides(rows, chain.x)
    found = distinct(rows.diagnostics, unused, dropped, _support(system, chain.x))
    model: Model
    change = steps = None
    if moderating:
        by, columns = Moderator.of(rows.column(moderating[0].name))
        model = ModeratedModel.of(chain, system, by, columns, interaction)
        terms = model.terms(cov_type, rows.keys)
    elif natural:
        change = Change.of(rows, chain.x, x_values)
        model = NaturalModel.of(rows, chain, system, change, interaction, logit)
        terms, steps = model.infer(cov_type, rows)
        found = distinct(found, change.extrapolation(rows, chain.x))
    else:
        model = (LinearModel.with_interaction if interaction else LinearModel)(chain, system)
        classical = cov_type == "nonrobust"
        terms = model.terms("HC0" if classical and resampling.draws else cov_type, rows.keys)
    careful = clustered or cov_type == "HC3"
    if careful and sides and not moderating:
        span = 1 if natural else np.ptp(rows[chain.x])
        terms = terms.guarded(_guards(rows, sides, chain, span))
    estimates, failed = _estimates(rows, chain, model, terms, resampling, careful)

    build: Callable[..., Mediation] = Mediation
    if moderating:
        build = partial(ModeratedMediation, _moderator=by)
    result = build(
        nobs=len(rows),
        _title=chain.title,
        _facts=_facts(rows, chain, model, estimates, cov_type),
        diagnosed=distinct(found, failed),
        _estimates=estimates,
        _contrast=_contrast(rows, chain.x),
        _chain=chain,
        _cov_type=cov_type,
        _system=None if natural or moderating else replace(system),  # without its cached fits
        _steps=steps,
        _change=change,
        _logit=logit,
    )
    issue(result.diagnosed)
    return result


def _check_options(interaction: Any, link: Any, x_values: Any, cov_type: Any) -> None:
    arguments.choice(cov_type, "cov_type", ("auto", *linear.COV_TYPES))
    arguments.choice(link, "link", ("identity", "logit"))
    if not isinstance(interaction, bool | np.bool_ | None):
        raise GapDecompError(f"interaction is True or False, not {quoted(interaction)}.")
    if interaction or link == "logit":
        if cov_type == "nonrobust":
            raise GapDecompError(
                "cov_type='nonrobust' is for Baron and Kenny's equations. With an interaction or a "
                "logit, errors are robust: use 'HC0' or 'HC3'."
            )
    elif x_values is not None:
        raise GapDecompError(
            "x_values needs interaction=True or link='logit'. Otherwise the effects are per unit "
            "of x."
        )


def _sides(rows: Rows, x: str) -> list[Array]:
    """Flags for the rows at each value of x, if it has two."""
    values = np.unique(rows[x])
    sides = [rows[x] == value for value in values] if len(values) == 2 else []
    if any(np.ptp(rows.keys.units[side]) == 0 for side in sides):
        unit = "row" if rows.clusters is None else "cluster"
        raise IdentificationError(
            f"One value of {x} occurs in one {unit} only; a variance needs at least two."
        )
    return sides


def _support(system: System, x: str) -> Diagnostics:
    if not system.covariates:
        return ()
    values = system.matrix[:, system.x]
    centred = (values - np.average(values, weights=system.weights)) * np.sqrt(system.weights)
    return check_support(x, centred, system.fits[0].basis[:, system.x], system.clustering.codes)


def _guards(rows: Rows, sides: list[Array], chain: Chain, span: float) -> dict[str, Guard]:
    """A side of x whose 0/1 outcome or mediator hardly varies would seem to be known exactly."""

    def rate(name: str, side: Array, sign: int) -> Proportion:
        weights = rows.weights_or_ones[side]
        mean = np.average(rows[name][side], weights=weights)
        return Proportion(sign / span, mean, effective_count(weights))

    gaps = dict.fromkeys(("total", "direct", "direct_pure", "direct_total"), chain.y)
    gaps |= dict(zip(chain.each("a"), chain.mediators, strict=True))
    return {
        term: Guard((rate(name, sides[1], 1), rate(name, sides[0], -1)))
        for term, name in gaps.items()
        if is_binary(rows[name])
    }


def _estimates(
    rows: Rows,
    chain: Chain,
    model: Model,
    terms: Estimates,
    plan: Bootstrap,
    widen: bool,
) -> tuple[Estimates, Diagnostics]:
    """With ``widen``, draws allow for few rows, clusters and events as ``terms`` do."""
    shown = linear.without_empty_proportion(terms, model.system)
    if not plan.draws:
        return shown, ()
    separated = ", or separated a logit" if model.system.logits else ""
    draws, failed = plan.run(
        model,
        Resampler(len(rows), rows.cluster_codes),
        required=[name != linear.PROPORTION for name in terms.names],
        cause=f"{chain.x} or a mediator did not vary{separated}",
    )
    return linear.with_draws(shown, by_name(terms.names, draws), plan.interval, widen=widen), failed


def _facts(
    rows: Rows, chain: Chain, model: Model, estimates: Estimates, cov_type: str
) -> dict[str, str]:
    facts = {}
    if isinstance(model, NaturalModel):
        facts["Compared"] = f"{chain.x} {model.change}{model.change.how}"
    elif model.interaction if isinstance(model, ModeratedModel) else model.interacting:
        at_means = f"slopes at the means of {chain.x} and the mediators"
        facts["Effects"] = (
            at_means if len(np.unique(rows[chain.x])) > 2 else "pure direct, and total indirect"
        )
    if rows.direction is not None:
        facts["Gap"] = str(rows.contrast)
    facts["Rows"] = rows.describe()
    if rows.weights_name:
        facts["Weights"] = rows.weights_name
    facts["Models"] = f"{model}; {model.system.covariates} covariate column(s)"
    analytic = "delta method on the equations' joint covariance"
    if rows.clusters is None:
        analytic += f" ({cov_type})"
    scheme = "bootstrap of rows" if rows.clusters is None else "bootstrap of clusters"
    if estimates.stretch is not None:
        scheme += ", widened to the jackknife's errors"
    facts["Inference"] = inference_fact(estimates, analytic, scheme, rows.clustered_by)
    return facts


def _contrast(rows: Rows, name: str) -> Contrast | None:
    """The groups that were named, or else the levels of x that are coded 1 and 0, if any."""
    x = rows[name]
    if rows.direction is not None or not is_binary(x):
        return rows.direction
    codes, levels = ordered_levels(rows.column(name))
    return Contrast(name, levels[codes[x.argmax()]], levels[codes[x.argmin()]], True)
