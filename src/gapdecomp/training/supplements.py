"""Choosing which images to add to a training set."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from gapdecomp._typing import Array, Seed
from gapdecomp.decomposition.fit import Fit
from gapdecomp.decomposition.result import Decomposition
from gapdecomp.decomposition.score import GAP, TREATED, Key
from gapdecomp.diagnostics import Diagnostic, issue, unused_options, warning
from gapdecomp.errors import DataError, GapDecompError, GapDecompWarning
from gapdecomp.explanation.discovery.findings import ALPHA
from gapdecomp.explanation.discovery.result import Discovery
from gapdecomp.explanation.result import Explanation
from gapdecomp.inference.jobs import root_seed, stream
from gapdecomp.inputs import arguments, coding
from gapdecomp.inputs.frames import as_frame, column, fold
from gapdecomp.inputs.ids import id_keys
from gapdecomp.inputs.rows import Group, Rows, Variable, prepare
from gapdecomp.training.splitting import apportion

_MOST_SETTINGS = 3
_FALSE_SETTING = 0.01  # the chance of naming a weak setting where there is none
_UNEVEN = 1.5  # the ratio of the groups' odds of the class, from which it is worth correcting
_SEARCHED = (
    "{count:,} of the chosen images are among those that were searched. Do not judge the retrained "
    "classifier on that table."
)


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
        if not result.discoveries:
            raise GapDecompError(
                "This explanation searched for no settings. Give explain embeddings or captions, "
                "or give supplement the result of decompose."
            )
        result = max(result.discoveries, key=lambda found: bool(found.search.confirmed))
    variable, group = _class_and_group(result)
    targeted = arguments.choice(strategy, "strategy", ("targeted", "random", "class")) == "targeted"
    origin = result.origin if isinstance(result, Discovery) else None
    arguments.count(budget, "budget", low=2 if origin and targeted else 1)  # for a pair
    needs_prevalence = strategy == "class" or (targeted and not origin)
    if train is None and needs_prevalence:
        raise GapDecompError(f"The strategy {strategy!r} reads its prevalence here, so give train.")
    trained = None if train is None else as_frame(train, "train")
    grouped = group if needs_prevalence or not origin else None
    offered = prepare(as_frame(pool, "pool"), [variable], group=grouped, id=id)
    picker = _Picker(offered, variable.name, trained, budget, stream(root_seed(rng)))
    unused = {
        "embeddings": embeddings is not None and not (origin and origin.had_embeddings),
        "captions": captions is not None and not (origin and origin.had_captions),
    }
    picker.found += unused_options(unused, "the result's settings were not discovered there")

    if isinstance(result, Decomposition):
        sign = 1 if higher_is_better and result.fit.correct_value != 0 else -1
        gap = result.fit.estimates.select([Key("cell_mean", GAP, TREATED)])
        weak, why = _weakest(picker, result.fit, sign), "The decomposition shows no weak setting"
    else:
        sign = 1 if higher_is_better and not result.origin.marks_errors else -1
        gap, weak = result.search.gap, _discovered(picker, result, sign, embeddings, captions)
        why = "The discovery confirms no setting that adds to the gap"
    settings = list(weak) if targeted else []
    ahead = int(sign * gap.values[0] > 0) if targeted and gap.p_values[0] < ALPHA else None
    if trained is not None and strategy != "random":
        # For a discovery, the tables need not have the groups.
        with suppress(*() if needs_prevalence else (DataError,)):
            rows = prepare(trained, [variable], group=group, id=id)
            most = budget // 2 if settings else budget
            why += f"; and {picker.even_out(rows, most, _UNEVEN if targeted else 1, ahead)}"
    if not targeted:
        picker.take(picker.free, picker.left, "at random")
    if settings:
        picker.take_pairs(settings)
    elif targeted and not picker.reasons:
        picker.warn("nothing_chosen", "{why}, so nothing was chosen.", why=why)
    elif picker.left > 1:
        wording = "Chose {chosen:,} of the {budget:,} images allowed: no more fit, or are needed."
        picker.warn("underspent", wording, chosen=len(picker.reasons), budget=budget)
    # Without a name, a search's ids are mere row numbers.
    if targeted and isinstance(result, Discovery) and result.search.ids.name is not None:
        seen = picker.ids[list(picker.reasons)].isin(id_keys(result.search.ids)).sum()
        if seen:
            picker.warn("searched_images", _SEARCHED, count=int(seen))
    issue(picker.found)
    chosen = offered.positions[list(picker.reasons)]
    return offered.frame.iloc[chosen].assign(reason=list(picker.reasons.values()))


def _class_and_group(result: Any) -> tuple[Variable, Group]:
    if isinstance(result, Decomposition):
        if (names := result.fit.names).classes:
            raise GapDecompError(
                f"supplement cannot use a ClassDecomposition: {names.treatment!r} has many levels, "
                "and images are chosen with and without one class. Decompose a 0/1 column for it."
            )
        variable = Variable(names.treatment, "class", untreated=names.untreated)
        return variable, Group.of(names.contrast)
    if not isinstance(result, Discovery):
        kind = type(result).__name__
        raise GapDecompError(f"supplement needs the result of decompose or discover, not {kind}.")
    if (name := (origin := result.origin).class_name) is None:
        raise GapDecompError(
            "supplement chooses images with and without a class, so the discovery's formula needs "
            "one: 'outcome ~ class | group'. With among='all' it still searches every row."
        )
    variable = Variable(name, "class", untreated=origin.untreated, positive=origin.positive)
    return variable, Group.of(result.search.contrast)


class _Weak(NamedTuple):
    where: str
    reason: str
    claim: float
    inside: Array
    nearest: Array | bool = True  # to take images without the class from, if the setting has none


class _Picker:
    """Draws pool rows that are not in the training set, each id once, and records why."""

    def __init__(self, pool: Rows, name: str, train: Any, budget: int, rng: np.random.Generator):
        self.ids = ids = pd.Index(id_keys(pool.column(pool.id)))
        self.pool, self.member = pool, pool[name] == 1
        self._name, self._budget, self._rng = name, budget, rng
        self.free = ~ids.duplicated()
        if train is not None:
            self.free &= ~ids.isin(id_keys(column(train, pool.id)))
        self._by_id = np.lexsort((ids.to_numpy(str), ids.str.len()))  # 2.png before 10.png
        self.reasons: dict[int, str] = {}
        self.found: list[Diagnostic] = list(pool.diagnostics)

    @property
    def left(self) -> int:
        return self._budget - len(self.reasons)

    def warn(self, code: str, wording: str, **values: Any) -> None:
        self.found.append(warning(GapDecompWarning, code, wording, **values))

    def take(self, wanted: Array, count: int, reason: str) -> None:
        rows = self._rng.permutation(self._by_id[(wanted & self.free)[self._by_id]])[:count]
        self.free[rows] = False
        self.reasons |= dict.fromkeys(rows.tolist(), reason)

    def take_pairs(self, settings: list[_Weak]) -> None:
        """Share the rest of the budget by claim, in pairs of images with the class and without."""
        shares = apportion(self.left // 2, [setting.claim for setting in settings]).tolist()
        for (where, reason, _, inside, nearest), wanted in zip(settings, shares, strict=True):
            sides = [inside & self.member, inside & ~self.member]
            why = [reason, f"without the class, to keep false alarms down {where}"]
            elsewhere = f"the class, from elsewhere: the pool has none {where}"
            if inside.any() and not sides[1].any():  # such as a kind of the class
                sides[1], why[1] = nearest & ~self.member, f"without {elsewhere}"
            elif inside.any() and not sides[0].any():  # such as a lookalike of the class
                sides[0], why = self.member, [f"with {elsewhere}", reason]
            left = [int((side & self.free).sum()) for side in sides]
            for side, text in zip(sides, why, strict=True):
                self.take(side, min(wanted, *left), text)
            if min(left) < wanted:
                wording = (
                    "Chose {pairs:,} of the {wanted:,} pairs of images wanted {where}: the pool "
                    "had {left[0]:,} left with the class and {left[1]:,} without."
                )
                values = {"pairs": min(left), "wanted": wanted, "where": where, "left": left}
                self.warn("short_of_pairs", wording, **values)

    def even_out(self, train: Rows, most: int, uneven: float, ahead: int | None) -> str:
        """Take class images of the group that has it less often in training; or say why not.

        The ratio of the groups' odds must reach ``uneven``, and the group not be ``ahead``.
        """
        name, pool, contrast = self._name, self.pool, train.contrast
        grouped = pool if pool.groups else prepare(pool.frame, [], group=Group.of(contrast))
        self.found += train.diagnostics
        lacking, having = (np.bincount(train.group[train[name] == d], minlength=2) for d in (0, 1))
        prevalence = having / np.maximum(having + lacking, 1)
        lower, higher = np.argsort(prevalence, kind="stable")
        images = int(lacking[lower] * having[higher] / max(lacking[higher], 1) - having[lower])
        rates = f"{prevalence[lower]:.1%} against {prevalence[higher]:.1%}"
        reason = f"{contrast.labels[lower]} has {name} less often in training ({rates})"
        if 1 + images / max(having[lower], 1) < uneven:
            return f"the class is about equally common in training ({rates})"
        if lower == ahead:
            return f"{reason}, but is the better served"
        in_group = np.isin(pool.positions, grouped.positions[grouped.group == lower])
        self.take(in_group & self.member, min(most, images), reason)
        return f"{reason}, but the pool has no more such images"


def _discovered(picker: _Picker, found: Discovery, sign: int, *sources: Any) -> Iterator[_Weak]:
    """Inside each confirmed setting that is hard, and outside each that is easy."""
    search = found.search
    clear_gap = search.gap.values[0] * (search.gap.p_values[0] < ALPHA)
    for setting in search.confirmed:
        if setting.contribution * clear_gap < 0:  # it hides part of the gap
            wording = (
                "Chose no images for {setting!r}, which may widen the gap: that weakness falls "
                "more on the group that is better served."
            )
            picker.warn("offsetting", wording, setting=setting.name)
            continue
        lead = f"Cannot find the setting {setting.name!r} in the pool."
        if setting.rule is None:
            raise GapDecompError(
                f"{lead} It was computed from other columns, or came as an array. Make it a column "
                "of both tables, and name that among the candidates."
            )
        try:
            scores = setting.rule.scores(picker.pool, *sources)
        except GapDecompError as error:
            raise type(error)(f"{lead} {error}") from None
        hard = sign * setting.effect < 0
        inside = scores >= setting.cut if hard else scores < setting.cut  # NaN is on neither side
        where = f"{'in' if hard else 'outside'} the setting {setting.name}"
        by = f"{abs(setting.effect):.2f} {'lower' if sign > 0 else 'higher'}"
        reason = f"{search.outcome} is {by} {where}, among {found.origin.among}"
        yield _Weak(where, reason, abs(setting.contribution), inside)


def _weakest(picker: _Picker, fit: Fit, sign: int) -> Iterator[_Weak]:
    """The covariates' and settings' levels with clearly weak recall.

    Each is judged within the groups, and among the images outside the earlier ones, so a mere proxy
    is not chosen. The score test allows for clusters, and for the number of levels.
    """
    recall, pool = sign * fit.treated_outcome, picker.pool
    groups, units, weights = np.zeros(len(recall), int), np.arange(len(recall)), 1 + 0 * recall
    if table := fit.fitted:  # release 0.1.0 kept none
        by_row = (table.rows.group, table.keys.units, table.weights)
        groups, units, weights = (own[table.arm == TREATED] for own in by_row)

    def centred(values: Array) -> Array:
        totals = np.maximum(np.bincount(groups, weights), 1e-300)
        return np.asarray(values - (np.bincount(groups, weights * values) / totals)[groups])

    levels = {(n, k): at for n, own in fit.treated.items() for k, at in _levels(own, own).items()}
    overall = np.average(recall, weights=weights)
    for _ in range(_MOST_SETTINGS if levels else 0):
        residuals, z = weights * centred(recall), {}
        for key, at in levels.items():
            scores = np.bincount(units, residuals * centred(at))
            z[key] = scores.sum() / (np.linalg.norm(scores) + 1e-9 * np.abs(recall).max() or 1)
        name, level = weakest = min(z, key=z.__getitem__)
        if z[weakest] > ndtri(_FALSE_SETTING / len(z)):
            return
        at = levels[weakest]
        own, rest = (np.average(recall, weights=weights * side) for side in (at, ~at))
        if own >= min(rest, overall):
            return
        where = f"where {name} {level}"
        inside = _levels(fit.treated[name], pool.column(name))[level]
        reason = f"{fit.names.outcome} is {sign * own:.2f} {where}, and {sign * rest:.2f} elsewhere"
        yield _Weak(where, reason, rest - own, inside, _alike(picker, inside, list(fit.treated)))
        weights = weights * ~at


def _alike(picker: _Picker, inside: Array, names: list[str]) -> Array:
    """For a kind of the class, the other images in the levels in which most of its own are."""
    others = ~picker.member
    for name in names if inside.any() and not (inside & others).any() else ():
        for at in _levels(values := picker.pool.column(name), values).values():
            if at[inside].mean() > 0.8 and (others & at).any():
                others = others & at
    return others


def _levels(known: pd.Series, values: pd.Series) -> dict[str, Array]:
    """Flags for ``values`` in each level of ``known``; or, of many, on each side of its median."""
    if isinstance(known.dtype, pd.CategoricalDtype) or not coding.has_numbers(known):
        codes, found = coding.merged_levels(values)
        folded = np.array([*map(fold, found), ""])[codes]
        return {f"= {level}": folded == fold(level) for level in coding.ordered_levels(known)[1]}
    seen, numbers = coding.numbers(known.dropna()), coding.numbers(values)
    if len(np.unique(seen)) <= 10:
        return {f"= {level:g}": numbers == level for level in np.unique(seen)}
    median = np.nanmedian(seen)
    return {f"> {median:.3g}": numbers > median, f"<= {median:.3g}": numbers <= median}
