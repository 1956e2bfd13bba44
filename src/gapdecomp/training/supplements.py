"""Choosing which images to add to a training set.

An analysis gives ``Target``s: weak settings, each with a claim on the budget. From each, the
``Picker`` draws pairs of images, one with the class and one without.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from gapdecomp._typing import Array, Seed
from gapdecomp.decomposition.fit import Fit
from gapdecomp.decomposition.result import Decomposition
from gapdecomp.decomposition.score import GAP, TREATED, Key
from gapdecomp.diagnostics import Diagnostic, Diagnostics, issue, unused_options, warning
from gapdecomp.errors import DataError, GapDecompError, GapDecompWarning
from gapdecomp.explanation.discovery.findings import ALPHA, FoundSetting
from gapdecomp.explanation.discovery.result import Discovery
from gapdecomp.explanation.result import Explanation
from gapdecomp.inference.jobs import root_seed, stream
from gapdecomp.inputs import arguments, coding
from gapdecomp.inputs.frames import as_frame, column, fold
from gapdecomp.inputs.ids import id_keys
from gapdecomp.inputs.rows import Group, Rows, Variable, prepare
from gapdecomp.training.splitting import apportion

_MAX_SETTINGS = 3
_FALSE_SETTING = 0.01  # the chance of naming a weak setting where there is none
_UNEVEN = 1.5  # the ratio of the groups' odds of the class, from which it is worth correcting


def supplement(
    result: Decomposition | Discovery | Explanation,
    *,
    train: Any = None,
    pool: Any,
    budget: int,
    strategy: str = "targeted",
    higher_is_better: bool = True,
    embeddings: Any = None,
    captions: Any = None,
    id: str = "id",
    rng: Seed = 0,
) -> pd.DataFrame:
    """Choose up to ``budget`` rows of the pool to add to a training set, each with a ``reason``.

    If the odds of the class in ``train`` are 1.5 times as high for one group, it takes the other's
    class images, unless that group is clearly the better served. They get at most half of the
    budget if there are weak settings too: those that a discovery confirms, or a decomposition's
    covariates and settings with clearly the weakest recall. From those it takes class and non-class
    images in equal numbers (class images alone overshoot, and raise false alarms).

    Parameters
    ----------
    result : Decomposition, Discovery or Explanation
        Of the trained classifier's errors on validation images, never on the test set. Of an
        explanation, the first search that confirmed a setting is used.
    train : table, optional
        Its images are not chosen, and its prevalence is read. Targeting by a decomposition and the
        strategy ``"class"`` need it.
    pool : table
    budget : int
    strategy : {"targeted", "random", "class"}
        The last two are yardsticks: as many random images, or as many that even out prevalence.
    higher_is_better : bool
        False if the outcome counts errors. The analysis's ``correct_value=0`` says the same.
    embeddings : Embeddings or array, optional
        The pool's vectors, for settings discovered on vectors. No model is run.
    captions : column name, optional
        The pool's captions, if they are not in the column that the discovery read.
    id
        As in ``decompose``.
    rng : int, Generator or None
        It chooses among the images that are equally wanted.

    Examples
    --------
    >>> import gapdecomp
    >>> df = gapdecomp.datasets.simulate_cooking(40_000)
    >>> validation, pool = df[:30_000], df[30_000:]
    >>> found = gapdecomp.discover("correct ~ cooking | gender", validation, candidates="outdoors")
    >>> extra = gapdecomp.supplement(found, pool=pool, budget=100)
    >>> extra.groupby(["outdoors", "cooking"]).size().to_dict()
    {(1, 0): 50, (1, 1): 50}
    """
    if isinstance(result, Explanation):
        result = _leading_discovery(result)
    variable, group = _class_and_group(result)
    arguments.count(budget, "budget", low=1)
    arguments.choice(strategy, "strategy", ("targeted", "random", "class"))
    decomposed = isinstance(result, Decomposition)
    needs_prevalence = strategy == "class" or (decomposed and strategy == "targeted")
    if train is None and needs_prevalence:
        raise GapDecompError(
            f"The strategy {strategy!r} reads the training set's prevalence here, so give train."
        )
    trained = None if train is None else as_frame(train, "train")
    grouped = group if decomposed or needs_prevalence else None
    offered = prepare(as_frame(pool, "pool"), [variable], group=grouped, id=id)
    picker = Picker(offered, variable.name, trained, budget, stream(root_seed(rng)))
    found = (*_unused_sources(result, embeddings, captions), *offered.diagnostics)
    shortfall = None
    if trained is not None and (needs_prevalence or strategy == "targeted"):
        # For a discovery, the tables need not have the groups.
        with suppress(*() if needs_prevalence else (DataError,)):
            rows = prepare(trained, [variable], group=group, id=id)
            shortfall = Shortfall.of(rows, offered, variable.name)
            found += rows.diagnostics

    if strategy == "targeted":
        found += _targeted(picker, result, shortfall, embeddings, captions, higher_is_better)
    else:
        if shortfall:
            picker.even_out(shortfall, budget)
        picker.take(picker.free, picker.left, "at random")
        found += picker.underspent()
    issue(found)
    return offered.frame.iloc[picker.chosen.positions].assign(reason=list(picker.reasons.values()))


def _leading_discovery(result: Explanation) -> Discovery:
    if not result.discoveries:
        raise GapDecompError(
            "This explanation searched for no settings. Give explain embeddings or captions, or "
            "give supplement the result of decompose."
        )
    confirmed = (found for found in result.discoveries if found.search.confirmed)
    return next(confirmed, result.discoveries[0])


def _class_and_group(result: Any) -> tuple[Variable, Group]:
    if isinstance(result, Decomposition):
        names = result.fit.names
        if names.classes:
            raise GapDecompError(
                f"supplement cannot use a ClassDecomposition: {names.treatment!r} has many levels, "
                "and images are chosen with and without one class. Decompose a 0/1 column for the "
                "class that you want to mend."
            )
        variable = Variable(names.treatment, "class", untreated=names.untreated)
        return variable, Group.of(names.contrast)
    if not isinstance(result, Discovery):
        raise GapDecompError(
            f"supplement needs the result of decompose or discover, not {type(result).__name__}."
        )
    origin = result.origin
    if (name := origin.class_name) is None:
        raise GapDecompError(
            "supplement chooses images with and without a class, so the discovery's formula needs "
            "one: 'outcome ~ class | group'. With among='all' it still searches every row."
        )
    variable = Variable(name, "class", untreated=origin.untreated, positive=origin.positive)
    return variable, Group.of(result.search.contrast)


def _unused_sources(result: Any, embeddings: Any, captions: Any) -> Iterator[Diagnostic]:
    found = isinstance(result, Discovery)
    unused = {
        "embeddings": embeddings is not None and not (found and result.origin.had_embeddings),
        "captions": captions is not None and not (found and result.origin.had_captions),
    }
    return unused_options(unused, "the result's settings were not discovered there")


class Shortfall(NamedTuple):
    """The group that has the class less often in training, and how many images would even it."""

    group: int
    images: int
    odds_ratio: float
    offered: Array  # flags that group's rows of the pool
    rates: str
    reason: str

    @classmethod
    def of(cls, train: Rows, pool: Rows, name: str) -> Shortfall:
        lacking, having = (np.bincount(train.group[train[name] == d], minlength=2) for d in (0, 1))
        prevalence = having / np.maximum(having + lacking, 1)
        lower = int(prevalence.argmin())
        higher = 1 - lower
        images = int(lacking[lower] * having[higher] / max(lacking[higher], 1) - having[lower])
        rates = f"{prevalence[lower]:.1%} against {prevalence[higher]:.1%}"
        reason = f"{train.contrast.labels[lower]} has {name} less often in training ({rates})"
        grouped = pool if pool.groups else prepare(pool.frame, [], group=Group.of(train.contrast))
        offered = np.isin(pool.positions, grouped.positions[grouped.group == lower])
        return cls(lower, images, 1 + images / max(having[lower], 1), offered, rates, reason)


@dataclass(frozen=True, eq=False)
class Target:
    """A weak setting's claim on the budget, and its pool rows with the class and without."""

    where: str
    weight: float
    having: Array
    lacking: Array
    why_having: str
    why_lacking: str

    @classmethod
    def of(cls, where: str, weight: float, inside: Array, member: Array, reason: str) -> Target:
        balance = f"without the class, to keep false alarms down {where}"
        return cls(where, weight, inside & member, inside & ~member, reason, balance)


class Picker:
    """Draws pool rows that are not in the training set, each id once, and records why."""

    def __init__(
        self, pool: Rows, name: str, train: Any, budget: int, rng: np.random.Generator
    ) -> None:
        ids = pd.Index(id_keys(pool.column(pool.id)))
        self.pool = pool
        self.member = pool[name] == 1
        self.free = ~ids.duplicated()
        self._by_id = np.lexsort((ids.to_numpy(str), ids.str.len()))  # 2.png before 10.png
        if train is not None:
            self.free &= ~ids.isin(id_keys(column(train, pool.id)))
        self.budget = budget
        self.reasons: dict[int, str] = {}
        self._rng = rng

    @property
    def left(self) -> int:
        return self.budget - len(self.reasons)

    @property
    def chosen(self) -> Rows:
        return self.pool.take(np.array(list(self.reasons), int))

    def take(self, wanted: Array, count: int, reason: str) -> None:
        rows = self._rng.permutation(self._by_id[(wanted & self.free)[self._by_id]])[:count]
        self.free[rows] = False
        self.reasons |= dict.fromkeys(rows.tolist(), reason)

    def even_out(self, shortfall: Shortfall, most: int) -> None:
        self.take(self.member & shortfall.offered, min(most, shortfall.images), shortfall.reason)

    def take_pairs(self, targets: list[Target]) -> Diagnostics:
        """Share what is left of the budget among the targets, and say which ran short."""
        short = []
        shares = apportion(self.left // 2, [target.weight for target in targets])
        for target, wanted in zip(targets, shares.tolist(), strict=True):
            having = int((target.having & self.free).sum())
            lacking = int((target.lacking & self.free).sum())
            pairs = min(wanted, having, lacking)
            self.take(target.having, pairs, target.why_having)
            self.take(target.lacking, pairs, target.why_lacking)
            if pairs < wanted:
                short.append(
                    f"{pairs:,} of the {wanted:,} pairs of images wanted {target.where}: the pool "
                    f"had {having:,} left with the class and {lacking:,} without"
                )
        said = _caution("short_of_pairs", "Chose {short}.", short="; and ".join(short))
        return (said,) if short else ()

    def underspent(self) -> Diagnostics:
        wording = (
            "Chose {chosen:,} of the {budget:,} images allowed: the pool has no more of the kinds "
            "needed, or no more are needed."
        )
        said = _caution("underspent", wording, chosen=len(self.reasons), budget=self.budget)
        return (said,) if self.left > 1 else ()


def _caution(code: str, wording: str, **values: Any) -> Diagnostic:
    return warning(GapDecompWarning, code, wording, **values)


def _targeted(
    picker: Picker,
    result: Decomposition | Discovery,
    shortfall: Shortfall | None,
    embeddings: Any,
    captions: Any,
    higher_is_better: bool,
) -> Diagnostics:
    """Even out the training set, and supply the weak settings."""
    found: Diagnostics = ()
    if isinstance(result, Decomposition):
        sign = 1 if higher_is_better and result.fit.correct_value != 0 else -1
        gap = result.fit.estimates.select([Key("cell_mean", GAP, TREATED)])
        targets = list(_decomposed_targets(picker, result.fit, sign))
        causes = ["The decomposition shows no clearly weak setting"]
    else:
        if picker.budget < 2:
            raise GapDecompError("Images are chosen in pairs, so budget must be at least 2.")
        sign = 1 if higher_is_better and not result.origin.marks_errors else -1
        gap = result.search.gap
        targets, found = _discovered_targets(picker, result, embeddings, captions, sign)
        causes = ["The discovery confirms no setting" + " that adds to the gap" * len(found)]
    if shortfall and shortfall.odds_ratio < _UNEVEN:
        causes.append(f"the class is about equally common in training ({shortfall.rates})")
    elif shortfall and gap.p_values[0] < ALPHA and (sign * gap.values[0] > 0) == shortfall.group:
        causes.append(f"{shortfall.reason}, but is the better served")
    elif shortfall:
        picker.even_out(shortfall, picker.budget // 2 if targets else picker.budget)
        causes.append(f"{shortfall.reason}, but the pool has no more such images")
    if not targets and not picker.reasons:
        return (
            _caution("nothing_chosen", "{why}, so nothing was chosen.", why="; and ".join(causes)),
        )
    found += picker.take_pairs(targets) if targets else picker.underspent()
    # Without a name, a search's ids are mere row numbers.
    if isinstance(result, Discovery) and result.search.ids.name is not None:
        ids = pd.Index(id_keys(picker.chosen.column(picker.pool.id)))
        if count := int(ids.isin(id_keys(result.search.ids)).sum()):
            wording = (
                "{count:,} of the chosen images are among those that were searched. Do not judge "
                "the retrained classifier on that table."
            )
            found += (_caution("searched_images", wording, count=count),)
    return found


def _discovered_targets(
    picker: Picker, discovery: Discovery, embeddings: Any, captions: Any, sign: int
) -> tuple[list[Target], Diagnostics]:
    """Its confirmed settings. ``sign`` makes a higher outcome the better."""
    search = discovery.search
    clear_gap = search.gap.values[0] * (search.gap.p_values[0] < ALPHA)
    # A setting whose contribution runs against a clear gap is hiding part of that gap.
    offsetting = [s.name for s in search.confirmed if s.contribution * clear_gap < 0]
    targets = [
        _discovered_target(
            picker, discovery, s, _scores(s, picker.pool, embeddings, captions), sign
        )
        for s in search.confirmed
        if s.name not in offsetting
    ]
    wording = (
        "Chose no images for {settings}, which may widen the gap: that weakness falls more on the "
        "group that is better served."
    )
    return targets, (_caution("offsetting", wording, settings=offsetting),) if offsetting else ()


def _scores(setting: FoundSetting, pool: Rows, embeddings: Any, captions: Any) -> Array:
    lead = f"Cannot find the setting {setting.name!r} in the pool."
    if setting.rule is None:
        raise GapDecompError(
            f"{lead} It was computed from other columns, or came as an array. Make it a column of "
            "both tables, and name that among the candidates."
        )
    try:
        return setting.rule.scores(pool, embeddings, captions)
    except GapDecompError as error:
        raise type(error)(f"{lead} {error}") from None


def _discovered_target(
    picker: Picker, discovery: Discovery, setting: FoundSetting, scores: Array, sign: int
) -> Target:
    """Inside a setting that is hard, and outside one that is easy."""
    hard = sign * setting.effect < 0
    inside = scores >= setting.cut if hard else scores < setting.cut  # NaN is on neither side
    where = f"{'in' if hard else 'outside'} the setting {setting.name}"
    reason = (
        f"{discovery.search.outcome} is {abs(setting.effect):.2f} "
        f"{'lower' if sign > 0 else 'higher'} {where}, among {discovery.origin.among}"
    )
    target = Target.of(where, abs(setting.contribution), inside, picker.member, reason)
    anywhere = f"the class, at random: the pool has none {where}"
    if not target.lacking.any():  # such as a kind of the class
        return replace(target, lacking=~picker.member, why_lacking=f"without {anywhere}")
    if not target.having.any():  # such as a lookalike of the class
        why = f"with {anywhere}"
        return replace(target, having=picker.member, why_having=why, why_lacking=reason)
    return target


def _decomposed_targets(picker: Picker, fit: Fit, sign: int) -> Iterator[Target]:
    for setting, own, others in weakest_settings(fit, sign):
        where = f"where {setting}"
        inside = setting.holds(picker.pool.column(setting.name))
        reason = (
            f"{fit.names.outcome} is {sign * own:.2f} {where}, and {sign * others:.2f} elsewhere"
        )
        target = Target.of(where, others - own, inside, picker.member, reason)
        if inside.any() and not target.lacking.any():  # a kind of the class
            columns = {name: picker.pool.column(name) for name in fit.treated}
            target = replace(target, lacking=_alike(inside, ~picker.member, columns))
        yield target


def _alike(inside: Array, others: Array, columns: dict[str, pd.Series]) -> Array:
    """Those of the ``others`` that are in the settings in which most images ``inside`` are."""
    for name, values in columns.items():
        for setting in settings_of(name, values.dropna()):
            holds = setting.holds(values)
            if holds[inside].mean() > 0.8 and (others & holds).any():
                others = others & holds
    return others


class Setting(NamedTuple):
    """A level of a discrete variable, or one side of a continuous variable's median."""

    name: str
    relation: str
    value: Any

    def holds(self, values: pd.Series) -> Array:
        if isinstance(self.value, str):
            codes, levels = coding.merged_levels(values)
            return np.array([*(fold(level) == fold(self.value) for level in levels), False])[codes]
        compare = {"=": np.equal, ">": np.greater, "<=": np.less_equal}[self.relation]
        return np.asarray(compare(coding.numbers(values), self.value))

    def __str__(self) -> str:
        value = self.value if isinstance(self.value, str) else f"{self.value:.3g}"
        return f"{self.name} {self.relation} {value}"


def settings_of(name: str, values: pd.Series) -> list[Setting]:
    if not pd.api.types.is_numeric_dtype(values):
        _, levels = coding.ordered_levels(values)
        declared = isinstance(values.dtype, pd.CategoricalDtype)
        if declared or len(levels) <= 2 or not coding.has_numbers(values):
            return [Setting(name, "=", str(level)) for level in levels]
        values = pd.Series(coding.numbers(values))
    if values.nunique() <= 10:
        return [Setting(name, "=", float(level)) for level in np.unique(values.dropna())]
    return [Setting(name, relation, float(values.median())) for relation in (">", "<=")]


def weakest_settings(fit: Fit, sign: int) -> Iterator[tuple[Setting, float, float]]:
    """Settings with clearly weak recall, each with the recall inside it and outside.

    Each is judged within the groups, and among the images outside the earlier ones, so a mere proxy
    is not chosen. The score test allows for clusters, and for the number of settings.
    """
    recall = sign * fit.treated_outcome
    groups, units, weights = np.zeros(len(recall), int), np.arange(len(recall)), 1 + 0 * recall
    if table := fit.fitted:  # release 0.1.0 kept none
        treated = table.arm == TREATED
        groups, units, weights = (
            v[treated] for v in (table.rows.group, table.keys.units, table.weights)
        )

    def centred(values: Array) -> Array:
        totals = np.maximum(np.bincount(groups, weights), 1e-300)
        return np.asarray(values - (np.bincount(groups, weights * values) / totals)[groups])

    candidates = {s: s.holds(v) for name, v in fit.treated.items() for s in settings_of(name, v)}
    overall = np.average(recall, weights=weights)
    for _ in range(_MAX_SETTINGS if candidates else 0):
        residuals, z = weights * centred(recall), {}
        for setting, inside in candidates.items():
            scores = np.bincount(units, residuals * centred(inside))
            z[setting] = scores.sum() / (np.linalg.norm(scores) + 1e-9 * np.abs(recall).max() or 1)
        weakest = min(z, key=z.__getitem__)
        if z[weakest] > ndtri(_FALSE_SETTING / len(z)):
            return
        inside = candidates[weakest]
        own, rest = (np.average(recall, weights=weights * side) for side in (inside, ~inside))
        if own >= min(rest, overall):
            return
        yield weakest, own, rest
        weights = weights * ~inside
