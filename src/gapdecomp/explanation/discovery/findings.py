"""One search for the settings behind a gap: split the rows, search one half, test on the other."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np
import pandas as pd
from scipy import optimize, special

from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostics, distinct, effective_count, note
from gapdecomp.errors import IdentificationError
from gapdecomp.explanation.discovery.candidates import FEWEST, CandidatePool, Rule
from gapdecomp.explanation.discovery.forward import Choice, Forward, Slices
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.folds import assign_folds, fixed_stream
from gapdecomp.inference.influence import Clustering, Influence, by_cluster
from gapdecomp.inference.intervals import adjust_p_values, critical_value
from gapdecomp.inference.rates import rate_gap
from gapdecomp.inference.regression import least_squares
from gapdecomp.inputs import arguments, coding
from gapdecomp.inputs.groups import Contrast
from gapdecomp.inputs.rows import Rows

ALPHA = 0.05
UNNAMED = "unnamed"
_FACTORS = ("effect", "difference")
_FEWEST_UNITS = 5  # held-out rows, or clusters, on each side of a setting that is tested
_FEW_EVENTS = 10
_NOTHING = 1e-8
_NORMAL_SCORES = np.linspace(-7, 7, 700)


@dataclass(frozen=True, eq=False)
class FoundSetting:
    """A setting that the search chose. Its numbers come from the held-out rows."""

    name: str
    rule: Rule | None  # a new row is inside if this scores it at least ``cut``
    cut: float
    members: Array  # places among the search's rows, in both halves, the highest score first
    synonyms: tuple[str, ...]
    renames_group: bool
    loosely_named: bool  # no word fits its images, so it has a number for a name
    share_focal: float
    share_reference: float
    outcome_inside: float
    outcome_outside: float
    factors: Estimates  # its effect, and the difference in its shares
    carried: bool  # one that was not carried forward is only allowed for, and has no p-value
    p_value: float  # adjusted over the settings carried forward
    equally_common: bool  # its effect is shown, and a difference in its shares is not

    @property
    def effect(self) -> float:
        return self.factors["effect"]

    @property
    def contribution(self) -> float:
        return self.effect * self.factors["difference"]

    @property
    def confirmed(self) -> bool:
        return self.p_value < ALPHA

    def interval(self, level: float) -> tuple[float, float]:
        return product_interval(self.factors, arguments.number(level, "level", 0, 1))


@dataclass(frozen=True, eq=False)
class SettingSearch:
    """What a search found. ``positions``, ``ids`` and ``held_out`` have a value for each row."""

    outcome: str
    binary: bool
    contrast: Contrast
    searched: str  # the candidates, in words
    positions: Array  # in the table
    ids: pd.Index
    held_out: Array
    settings: tuple[FoundSetting, ...]  # best first
    coinciding: tuple[str, ...]  # the candidates that almost coincide with a group
    gap: Estimates
    estimates: Estimates  # the contributions of the settings carried forward
    diagnostics: Diagnostics

    @property
    def carried(self) -> list[FoundSetting]:
        return [setting for setting in self.settings if setting.carried]

    @property
    def confirmed(self) -> list[FoundSetting]:
        return [setting for setting in self.settings if setting.confirmed]

    @property
    def equally_common(self) -> list[FoundSetting]:
        return [setting for setting in self.settings if setting.equally_common]

    def one_of(self, searches: int) -> Self:
        adjusted = (replace(s, p_value=min(s.p_value * searches, 1.0)) for s in self.settings)
        return replace(self, settings=tuple(adjusted))


def hold_out(rows: Rows, outcome: Array, *others: Array) -> Array:
    """Flag half of each of two groups' rows, or clusters, whatever their order or direction.

    Rows with no id are told apart by their ``outcome`` and the ``others`` that are read of them.
    """
    keys = rows.keys
    sides = np.argsort(list(map(str, rows.levels)))[rows.group]
    units = keys.ranked_units(sides, rows.weights_or_ones, outcome, *others)
    # Ranked by content, like rows are neighbours, and one shuffle would favour the same kinds of
    # row in every table of this size.
    by_content = keys.clusters is None and (keys.column is None or keys.ids.hasnans)
    key = int(units[outcome == outcome.max()].sum()) if by_content else 0
    return np.asarray(assign_folds(units, sides, 2, fixed_stream(key)) == 0)


def find_settings(
    rows: Rows, outcome: str, pool: CandidatePool, *, top: int = 5, marks_errors: bool = False
) -> SettingSearch:
    """Search a pair of groups for the settings behind their gap in ``rows[outcome]``.

    Of two settings that mirror each other, it names the one with the lower outcome, or the higher
    if a 0/1 outcome ``marks_errors``. It raises IdentificationError if nothing can be searched.
    """
    rows = rows.take(rows.weights_or_ones > 0)
    _check_size(rows, 2 * FEWEST, "")
    pool, rows = pool.among(rows)
    y, slots, weights = rows[outcome], pool.slots(rows), rows.weights_or_ones
    held = hold_out(rows, y, pool.marks[slots])
    tested, binary = rows.take(held), coding.is_binary(y)
    for half in (rows.take(~held), tested):
        _check_size(half, FEWEST, " in one half")
    if not np.ptp(y):
        raise IdentificationError(f"{outcome} is always {y[0]:g}, so there is no gap to explain.")
    slices = Slices(pool, slots[~held])
    if not slices.candidates:
        raise IdentificationError(
            f"There is nothing to search: no candidate has {FEWEST} rows inside it and {FEWEST} "
            f"outside, among the {len(slices.slots):,} of the searched half. Words for the group "
            "and the class are left out. Give other candidates, or more rows."
        )
    merit = -y if binary and marks_errors else y
    forward = Forward(slices, merit[~held], rows.group[~held], weights[~held])
    chosen = forward.run(top)
    names = dict(zip(chosen, _names(chosen, pool, rows, y), strict=True))

    inside = np.array([own.holds(slots[held]) for own in chosen], bool).reshape(-1, len(tested))
    usable = testable(tested, inside)
    found = distinct(pool.diagnostics, rows.diagnostics)
    if lost := [names[own][0] for own in compress(chosen, ~usable)]:
        wording = "Could not test {settings}: too few held-out rows, or clusters, set it apart."
        found += (note("untestable_settings", wording, settings=lost),)
    kept, inside = list(compress(chosen, usable)), inside[usable]
    nearness = [own.nearness(slots[held]) for own in kept]
    factors = estimate_factors(tested, y[held], inside, nearness)
    promise = np.abs(forward.contributions(chosen))[usable] if chosen else np.zeros(0)
    carried = np.isin(np.arange(len(kept)), np.argsort(-promise, kind="stable")[:top])
    # Both factors must differ from zero, so a setting's p-value is the larger of their two.
    effects, differences = np.nan_to_num(factors.p_values[1:], nan=1).reshape(2, -1)
    p_values = adjust_p_values(np.where(carried, np.maximum(effects, differences), np.nan), "holm")
    settings = {
        j: FoundSetting(
            name=names[own][0],
            rule=own.candidate.rule,
            cut=own.cut,
            members=own.members(slots),
            synonyms=tuple(names[own][1:]),
            renames_group=own.renames_group,
            loosely_named=own.candidate.on_vectors and names[own][0] == UNNAMED,
            share_focal=np.average(inside[j], weights=weights[held] * tested.group),
            share_reference=np.average(inside[j], weights=weights[held] * (1 - tested.group)),
            outcome_inside=np.average(y[held], weights=weights[held] * inside[j]),
            outcome_outside=np.average(y[held], weights=weights[held] * ~inside[j]),
            factors=factors.select({f"{k}:{j}": k for k in _FACTORS}).without_rows(),
            carried=bool(carried[j]),
            p_value=float(p_values[j]),
            equally_common=bool(effects[j] * len(kept) < ALPHA <= differences[j]),
        )
        for j, own in enumerate(kept)
    }
    best = _ranked(settings)
    products = {s.name: (f"effect:{j}", f"difference:{j}") for j, s in best.items() if s.carried}
    contributions, gap = factors.select([]), factors.select(["gap"])
    if products:
        contributions = factors.derive(lambda x: {k: x[a] * x[b] for k, (a, b) in products.items()})
    coinciding = [own for own in forward.coinciding() if _fitting([own], pool, slots, rows.group)]
    return SettingSearch(
        outcome=outcome,
        binary=binary,
        contrast=rows.contrast,
        searched=pool.describe(),
        positions=rows.positions,
        ids=rows.keys.ids,
        held_out=held,
        settings=tuple(best.values()),
        coinciding=tuple(own.name for own in coinciding),
        gap=rate_gap(tested, y[held], np.ones(len(tested), bool), "gap") if binary else gap,
        estimates=contributions,
        diagnostics=found,
    )


def _ranked(settings: dict[int, FoundSetting]) -> dict[int, FoundSetting]:
    """Best first. Those without a name are numbered."""
    ranks = {j: (not s.confirmed, not s.carried, -abs(s.contribution)) for j, s in settings.items()}
    best = {j: settings[j] for j in sorted(ranks, key=ranks.__getitem__)}
    unnamed = enumerate((j for j in best if best[j].loosely_named), 1)
    return best | {j: replace(best[j], name=f"{UNNAMED} {number}") for number, j in unnamed}


def _names(chosen: list[Choice], pool: CandidatePool, rows: Rows, y: Array) -> Iterator[list[str]]:
    """Each setting's name and then its synonyms. Names move no estimate, so all rows judge them.

    A word is judged by what the group, and the settings with names before it, leave of ``y``.
    """
    slots, known = pool.slots(rows), [np.ones(len(rows)), rows.group]
    for choice in chosen:
        alike = [choice, *choice.synonyms]
        if pool.images is not None:
            design = np.column_stack(known)
            left = y - design @ np.linalg.lstsq(design, y, rcond=None)[0]
            alike = _fitting(alike, pool, slots, left)
        named = bool(alike) and alike[0].candidate.source == choice.candidate.source
        known += [choice.holds(slots)] * named
        yield [UNNAMED] * (not named) + [own.name for own in alike]


def _fitting(alike: list[Choice], pool: CandidatePool, slots: Array, y: Array) -> list[Choice]:
    """Those whose names fit the images of the first. A cluster has no name."""
    words = [own.candidate.word for own in alike if own.candidate.word is not None]
    if words and pool.lexicon and pool.images:
        members = alike[0].members(slots)
        errors = y if y[members].mean() > y.mean() else -y
        words = pool.lexicon.fitting(words, pool.images, slots[members], slots, errors)
    return [own for own in alike if not own.candidate.on_vectors or own.candidate.word in words]


def _check_size(rows: Rows, fewest: int, where: str) -> None:
    for code, label in enumerate(rows.contrast.labels):
        if (size := (rows.group == code).sum()) < fewest:
            raise IdentificationError(
                f"Group {label} has only {size} of the rows to search{where}. Each half needs "
                f"{FEWEST} from each group, and a search seldom confirms anything without hundreds."
            )


def testable(rows: Rows, members: Array) -> Array:
    """Flag the settings with enough rows on each side, and more than one that sets each apart."""
    weights = rows.weights_or_ones
    design = np.column_stack([np.ones(len(rows)), rows.group])
    basis = np.linalg.qr(design * np.sqrt(weights)[:, None])[0]
    usable = np.zeros(len(members), bool)
    for j, inside in enumerate(members):
        sides = by_cluster(weights * np.array([inside, ~inside]), rows.cluster_codes)
        column = inside * np.sqrt(weights)
        new = column - basis @ (basis.T @ column)
        enough = min(map(effective_count, sides)) >= _FEWEST_UNITS
        if enough and new @ new > _NOTHING * column @ column:
            wider = np.column_stack([basis, new / np.linalg.norm(new)])
            if (wider**2).sum(axis=1).max() < 1 - _NOTHING:  # no row is fitted by itself
                basis, usable[j] = wider, True
    return usable


def estimate_factors(
    rows: Rows, outcome: Array, members: Array, nearness: Sequence[Array | None] = ()
) -> Estimates:
    """The ``gap``, then ``effect:j`` and ``difference:j`` for each row j of ``members``.

    An effect is from a regression on the group and all the settings. It also allows for the
    ``nearness`` of those found before it, or it would be credited with what their cuts missed.
    """
    by_group = np.column_stack([rows.group, np.ones(len(rows))])
    fits = [_slope(rows, outcome, by_group)]
    for j, inside in enumerate(members):
        earlier = (near for near in nearness[:j] if near is not None)
        design = np.column_stack([inside, *np.delete(members, j, 0), by_group, *earlier])
        fits.append(_slope(rows, outcome, design))
    fits += [_slope(rows, inside * 1.0, by_group) for inside in members]
    values, by_row, variances = map(np.array, zip(*fits, strict=True))
    names = [f"{kind}:{j}" for kind in _FACTORS for j in range(len(members))]
    influence = Influence.of_rows(by_row, rows.keys)
    added = np.diag(np.maximum(variances - np.diag(influence.covariance()), 0))
    df = min(Clustering.of(rows).df(rows.weights), len(rows) - len(members) - 2.0)
    return Estimates.from_influence(["gap", *names], values, influence, df, added)


def _slope(rows: Rows, y: Array, design: Array) -> tuple[float, Array, float]:
    """The first column's slope, its influence values, and the larger of two variances.

    The robust variance alone is near zero for a small setting that happens to hold no error, or no
    image of one group, and would confirm it.
    """
    names, clusters = ["a setting"] * design.shape[1], rows.cluster_codes
    centred = y - y[0]  # so that an outcome that never varies has no slope at all
    fit = least_squares(centred, design, names, "HC3", weights=rows.weights, clusters=clusters)
    pulls = fit.pulls[0] * np.sqrt(rows.weights_or_ones)
    residuals = centred - design @ fit.estimates.values
    alike = _alike(residuals, clusters)
    pooled = np.mean(residuals**2) * _spread(pulls, alike, clusters)
    rounding = (1e-10 * np.ptp(y)) ** 2  # in a perfect fit, rounding must not pass for a slope
    robust = fit.estimates.errors[0] ** 2
    if coding.is_binary(y):
        robust += _unseen(y, design[:, 0], pulls, alike, clusters)
    return fit.estimates.values[0], fit.influence[0].copy(), max(robust, pooled, rounding)


def _unseen(y: Array, inside: Array, pulls: Array, alike: float, clusters: Array | None) -> float:
    """What Agresti and Coull's two more of each value add, on a side with few of the rarer.

    A side's size is its effective one: a cluster whose rows are all alike counts once.
    """
    added = 0.0
    for side in (inside == 0, inside == 1):
        spread = _spread(pulls * side, alike, clusters)
        size, rate = np.abs(pulls[side]).sum() ** 2 / spread, y[side].mean()
        if min(rate, 1 - rate) * size < _FEW_EVENTS:
            eased = (rate * size + 2) / (size + 4)
            added += (eased * (1 - eased) - rate * (1 - rate)) * spread
    return added


def _alike(residuals: Array, clusters: Array | None) -> float:
    """The correlation of two rows of one cluster."""
    if clusters is None or not residuals.any():
        return 0.0
    pairs = (np.bincount(clusters) ** 2).sum() - len(clusters)
    products = (np.bincount(clusters, residuals) ** 2).sum() - residuals @ residuals
    return float(np.clip(products / max(pairs, 1) / np.mean(residuals**2), 0, 1))


def _spread(pulls: Array, alike: float, clusters: Array | None) -> float:
    """The variance of ``pulls @ y``, if y's is one and its rows are that ``alike`` in clusters."""
    [sums] = by_cluster(pulls[None], clusters)
    return float((1 - alike) * pulls @ pulls + alike * sums @ sums)


def product_interval(pair: Estimates, level: float) -> tuple[float, float]:
    """Quantiles of the product of two estimates, each drawn about its value with its error.

    Unlike the delta method's, this interval is skewed as a product is, and so agrees closely
    with testing both factors.
    """
    first, second = pair.values
    error, other_error = pair.errors
    if error * other_error == 0:
        half = critical_value(pair.df, (1 - level) / 2) * abs(first * other_error + second * error)
        return float(first * second - half), float(first * second + half)
    df = float(pair.df)
    correlation = np.clip(pair.covariance[0, 1] / (error * other_error), -0.999, 0.999)
    steps = np.sign(_NORMAL_SCORES) * critical_value(df, special.ndtr(-np.abs(_NORMAL_SCORES)))
    density = np.exp(-(_NORMAL_SCORES**2) / 2)
    # In units of the two errors; given the first factor, the product is a scaled t.
    given = first / error + steps
    centres = given * (second / other_error + correlation * steps)
    spreads = np.maximum(np.abs(given) * np.sqrt(1 - correlation**2), 1e-300)
    reach = np.abs(centres).max() + np.abs(steps).max() * spreads.max()

    def below(value: float, share: float) -> float:
        shares = special.stdtr(df, (value - centres) / spreads)
        return float(np.average(shares, weights=density) - share)

    low, high = (
        optimize.brentq(below, -reach, reach, (share,), xtol=1e-7) * error * other_error
        for share in ((1 - level) / 2, (1 + level) / 2)
    )
    return low, high
