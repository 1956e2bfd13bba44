"""Many fits, keyed by group, class or model; and the trend across a continuous group's bins."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, Self, TypeVar

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostic, Diagnostics, distinct, note, once_of_each, warning
from gapdecomp.errors import GapDecompError, IdentificationError, SmallSampleWarning
from gapdecomp.inference.bootstrap import Bootstrap
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.influence import as_matrix
from gapdecomp.inference.intervals import Guard, adjust_p_values
from gapdecomp.inference.jobs import gather
from gapdecomp.inference.simultaneous import collect
from gapdecomp.inputs.coding import find_level, named_level
from gapdecomp.inputs.groups import Crossing
from gapdecomp.inputs.rows import Rows
from gapdecomp.results.base import Result

TREND = "trend"
_NAMED = 5


def trends(
    rows: Rows, columns: Sequence[str], by_bin: Mapping[Any, Estimates], zero: int | None = None
) -> Iterator[Diagnostic]:
    """Each of ``by_bin`` is named by the groups' codes, and has means or gaps from ``zero``."""
    if len(rows.bins) < 3:
        return
    centres = np.array([rows.bins[level] for level in rows.levels])
    slopes = {}
    for key, own in by_bin.items():
        own = own.select([n for n, error in zip(own.names, own.errors, strict=True) if error >= 0])
        x = centres[[*map(int, own.names), *([] if zero is None else [zero])]]
        if len(x) > 1 and own.errors.any():
            slopes[key] = _slope(own, (x - x.mean())[: len(own.names)] / (len(x) * x.var()))
    if slopes:
        about = pd.DataFrame(list(slopes), columns=columns)
        found = collect({str(at): own for at, own in enumerate(slopes.values())})
        name = rows.crossing.values.name
        yield note(TREND, _worded, name=name, about=about, slopes=found, span=np.ptp(centres))


def _slope(by_bin: Estimates, weights: Array) -> Estimates:
    pairs = dict(zip(by_bin.names, weights, strict=True))
    slope = by_bin.derive(lambda given: {TREND: as_matrix(given) @ weights})
    own = ((pairs[name], guard.rates[:1]) for name, guard in by_bin.guards.items())
    rates = (one._replace(coefficient=w * one.coefficient) for w, first in own for one in first)
    return slope.guarded({TREND: Guard(tuple(rates))})


def _table(about: pd.DataFrame, slopes: Estimates, level: float) -> pd.DataFrame:
    table = about.join(slopes.tidy(level=level).drop(columns="term"))
    return table.assign(p_adjusted=adjust_p_values(slopes.p_values, "holm"))


def _worded(name: str, about: pd.DataFrame, slopes: Estimates, span: float) -> str:
    table = _table(about, slopes, 0.95).nsmallest(_NAMED, "p_value")
    telling = [name for name in about if about[name].nunique() > 1] or about.columns
    each = (
        f"{' '.join(filter(None, map(str, row[telling])))} {span * row['estimate']:+.3g} "
        f"(adjusted p = {row['p_adjusted']:.2g})"
        for _, row in table.iterrows()
    )
    more = f" trend() has all {len(about):,}." * (len(about) > _NAMED)
    return f"Linear trend from the lowest bin of {name} to the highest: {'; '.join(each)}.{more}"


class Trended:
    """A result that may compare the bins of a continuous group."""

    diagnosed: Sequence[Diagnostic]

    def trend(self, *, level: float = 0.95) -> pd.DataFrame:
        """With three or more ``bins``: each quantity's slope on the bins' means of the group.

        It has the columns of ``tidy()``, and ``p_adjusted`` is Holm's over the table.
        """
        for found in (one.values for one in self.diagnosed if one.code == TREND):
            return _table(found["about"], found["slopes"], level)
        raise GapDecompError("trend() needs a group that is cut into three or more bins.")


Part = TypeVar("Part")
Other = TypeVar("Other")
_LISTED = 6


@dataclass(frozen=True, eq=False)
class Parts(Generic[Part]):
    """A fit for each key, or the reason why it has none.

    A key is a group, a class or a model, as ``columns`` says; or, of several columns, a tuple.
    """

    columns: tuple[str, ...]
    fitted: Mapping[Any, Part]
    skipped: Mapping[Any, Diagnostic] = field(default_factory=dict)

    @classmethod
    def run(
        cls,
        columns: tuple[str, ...],
        keys: Sequence[Any],
        fit: Callable[[Any], Part | Diagnostic],
        plan: Bootstrap | None = None,
        label: str = "groups",
    ) -> Parts[Part]:
        """``fit(key)`` for each key. It skips one that is not identified, or that gives a reason.

        The fits are shared out among the ``plan``'s workers, unless it has draws to share out.
        """
        attempt = partial(_attempt, fit)
        if plan is None or plan.draws or len(keys) == 1:
            done = [attempt(key) for key in keys]
        else:
            done = gather(attempt, keys, plan.n_jobs, label=label, progress=plan.progress)
        found = dict(zip(keys, done, strict=True))
        skipped = {key: why for key, why in found.items() if isinstance(why, Diagnostic)}
        return cls(columns, {key: found[key] for key in keys if key not in skipped}, skipped)

    @property
    def first(self) -> Part:
        return next(iter(self.fitted.values()))

    def map(self, derive: Callable[[Part], Other]) -> Parts[Other]:
        derived = {key: derive(part) for key, part in self.fitted.items()}
        return Parts(self.columns, derived, self.skipped)

    def within(self, outer: Any) -> Parts[Part]:
        """Of keys that are pairs, those that start with ``outer``, by their second half."""
        fitted = {key: part for (own, key), part in self.fitted.items() if own == outer}
        skipped = {key: why for (own, key), why in self.skipped.items() if own == outer}
        return Parts(self.columns[1:], fitted, skipped)

    def stack(self, view: Callable[[Part], pd.DataFrame]) -> pd.DataFrame:
        """Each part's table, one beneath another, behind the columns that say whose a row is."""
        tables = self.map(view).fitted
        keys = [key for key, own in tables.items() for _ in range(len(own))]
        table = pd.concat(tables.values(), ignore_index=True)
        for at, column in enumerate(self.columns):
            table.insert(at, column, [key[at] for key in keys] if self.columns[1:] else keys)
        return table

    def warnings(
        self: Parts[Any], see: str, known: Diagnostics = (), name: Callable[[Any], str] = str
    ) -> Diagnostics:
        """The parts' warnings, other than those ``known``. Of several parts, one of each code."""
        said = set(map(str, known))
        new = {
            name(key): [one for one in part.diagnosed if one.severity and str(one) not in said]
            for key, part in self.fitted.items()
        }
        if len(self.fitted) + len(self.skipped) == 1:
            return distinct(*new.values())
        return tuple(once_of_each(new, see))


def _attempt(fit: Callable[[Any], Any], key: Any) -> Any:
    try:
        return fit(key)
    except IdentificationError as error:
        return not_identified(error)


def not_identified(error: GapDecompError) -> Diagnostic:
    """It keeps only the text, since a traceback would hold the fit's arrays."""
    return note("not_identified", "{reason}", reason=str(error))


def with_adjusted(table: pd.DataFrame, families: Any, method: str = "holm") -> pd.DataFrame:
    """With ``p_adjusted``, in which the rows that agree on ``families`` are tested together."""
    adjusted = table.groupby(families)["p_value"].transform(adjust_p_values, method)
    return table.assign(p_adjusted=adjusted)


def gap_fact(rows: Rows, reference: Any, *, named: bool) -> str:
    how = "the largest group" if len(rows.levels) > 2 and not rows.bins else "the first level"
    return f"each group - {reference}" + ("" if named else f" ({how}; set reference to choose)")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Against(Result, Trended, Generic[Part]):
    """A result whose every gap is some group minus the ``reference``."""

    reference: Any
    _groups: Sequence[Any]  # all that were to be compared with it
    _parts: Parts[Part]

    @property
    def focal(self) -> Any:
        """The group that is compared with the reference; None if there are several."""
        return self._groups[0] if len(self._groups) == 1 else None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ByGroup(Against[Part]):
    """``result[group]`` is one group's own result, and iterating gives the groups that have one."""

    _sizes: dict[Any, int]
    _crossing: Crossing

    @classmethod
    def of(
        cls,
        rows: Rows,
        reference: Any,
        parts: Parts[Part],
        title: str,
        facts: Mapping[str, str],
        found: Iterable[Diagnostic] = (),
        trimmed: int = 0,
        **own: Any,
    ) -> Self:
        """From the rows of every group, the ``reference`` that the user gave, and the fits."""
        others, zero = rows.against(reference)
        level = rows.levels[zero]
        if not parts.fitted:
            why = " ".join(map(str, distinct(parts.skipped.values())[:3]))
            raise IdentificationError(f"No group can be compared with {level}. {why}")
        counts = np.bincount(rows.group, rows.counts, len(rows.levels)).tolist()
        sizes = dict(zip(rows.levels, map(round, counts), strict=True))
        left_out = sum(sizes[group] for group in parts.skipped)
        passed_on = group_warnings(parts, rows.crossing, rows.diagnostics)
        return cls(
            nobs=rows.size - left_out - trimmed,
            _title=title,
            _facts={
                "Gap": gap_fact(rows, level, named=reference is not None),
                "Rows": rows.describe(in_groups_left_out=left_out, trimmed=trimmed),
                **facts,
            },
            diagnosed=distinct(rows.diagnostics, found, passed_on),
            reference=level,
            _groups=[rows.levels[code] for code in others],
            _parts=parts,
            _sizes=sizes,
            _crossing=rows.crossing.without_rows(),
            **own,
        )

    @property
    def skipped(self) -> pd.DataFrame:
        """The groups that could not be compared: ``group, n, reason``."""
        records = [(g, self._sizes[g], str(why)) for g, why in self._parts.skipped.items()]
        return pd.DataFrame(records, columns=["group", "n", "reason"])

    def __getitem__(self, group: Any) -> Part:
        values, levels = self._crossing.values, list(self._sizes)
        level = levels[find_level(self._crossing.level(group), levels, str(values.name), values)]
        if level not in self._parts.fitted:
            why = self._parts.skipped.get(level, "It is the reference.")
            raise GapDecompError(f"{level} has no result of its own. {why}")
        return self._parts.fitted[level]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._parts.fitted)

    def __len__(self) -> int:
        return len(self._parts.fitted)

    @property
    def _left_out(self) -> list[str]:
        sentences = [f"{group} is left out. {why}" for group, why in self._parts.skipped.items()]
        if (more := len(sentences) - _LISTED) > 1:
            return [*sentences[:_LISTED], f"So are {more} more groups, which skipped lists."]
        return sentences

    def _details(self, level: float) -> dict[str, pd.DataFrame]:
        parts: Parts[Any] = self._parts
        warned = parts.stack(lambda part: pd.DataFrame({"warning": [*map(str, part.warnings)]}))
        return {"Groups left out": self.skipped, "Each group's warnings": warned}


def group_warnings(
    parts: Parts[Any], crossing: Crossing, known: Diagnostics = ()
) -> Iterator[Diagnostic]:
    """The groups' own warnings, and one of the groups that were left out."""
    name = partial(named_level, column=crossing.values.name)
    yield from parts.warnings("each group's own warnings", known, name)
    if groups := list(parts.skipped):
        said = (
            "Left out {count} group(s) that could not be compared: {groups}. The summary and "
            "skipped give the reasons."
        )
        yield warning(SmallSampleWarning, "groups_left_out", said, count=len(groups), groups=groups)
