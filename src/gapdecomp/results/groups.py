"""The base of a result that holds one comparison with the reference for each other group."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import pandas as pd

from gapdecomp._remarks import Remarks
from gapdecomp.errors import GapDecompError, IdentificationError, SmallSampleWarning, listing
from gapdecomp.inputs.coding import find_level, named_level
from gapdecomp.inputs.groups import Crossing
from gapdecomp.inputs.rows import Rows
from gapdecomp.results.base import Result

Part = TypeVar("Part", bound=Result)
_LISTED = 6


@dataclass(frozen=True, eq=False)
class Parts(Generic[Part]):
    """Each group's result, or the reason why it has none."""

    reference: Any
    fitted: dict[Any, Part]
    reasons: dict[Any, str]
    sizes: dict[Any, int]
    crossing: Crossing

    @classmethod
    def of(
        cls, rows: Rows, reference: int, fitted: dict[Any, Part], reasons: dict[Any, str]
    ) -> Parts[Part]:
        level = rows.levels[reference]
        if not fitted:
            why = " ".join(list(dict.fromkeys(reasons.values()))[:3])
            raise IdentificationError(f"No group can be compared with {level}. {why}")
        sizes = {own: int((rows.group == code).sum()) for code, own in enumerate(rows.levels)}
        return cls(level, fitted, reasons, sizes, rows.crossing.without_rows())

    @property
    def nobs(self) -> int:
        return sum(self.sizes[group] for group in (self.reference, *self.fitted))

    def facts(self, rows: Rows, *, named: bool) -> dict[str, str]:
        how = "" if named else " (the largest group; set reference to choose)"
        return {
            "Gap": f"each group - {self.reference}{how}",
            "Rows": rows.describe(in_groups_left_out=len(rows) - self.nobs),
        }

    def pass_on(self, remarks: Remarks) -> None:
        """Warn of the groups left out, and repeat the others' warnings, one of each kind."""
        name = self.crossing.values.name
        cautions = {named_level(g, name): part.warnings for g, part in self.fitted.items()}
        if len(cautions) > 1:
            remarks.warn_once_of_each(cautions, "each group's own warnings")
        else:
            for caution in next(iter(cautions.values())):
                remarks.warn(caution)
        if self.reasons:
            remarks.warn(
                SmallSampleWarning(
                    f"Left out {len(self.reasons)} group(s) that could not be compared: "
                    f"{listing(self.reasons)}. The summary and skipped give the reasons."
                )
            )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ByGroup(Result, Generic[Part]):
    """``result[group]`` is one group's own result, and iterating gives the groups that have one."""

    _parts: Parts[Part]

    @property
    def focal(self) -> Any:
        """The group that is compared with the reference; None if there are several."""
        others = [*self._parts.fitted, *self._parts.reasons]
        return others[0] if len(others) == 1 else None

    @property
    def reference(self) -> Any:
        """The group that each of the others is compared with."""
        return self._parts.reference

    @property
    def skipped(self) -> pd.DataFrame:
        """The groups that could not be compared: ``group, n, reason``."""
        parts = self._parts
        records = [(group, parts.sizes[group], why) for group, why in parts.reasons.items()]
        return pd.DataFrame(records, columns=["group", "n", "reason"])

    def __getitem__(self, group: Any) -> Part:
        parts = self._parts
        values = parts.crossing.values
        levels = list(parts.sizes)
        level = levels[find_level(parts.crossing.level(group), levels, str(values.name), values)]
        if level not in parts.fitted:
            why = parts.reasons.get(level, "It is the reference.")
            raise GapDecompError(f"{level} has no result of its own. {why}")
        return parts.fitted[level]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._parts.fitted)

    def __len__(self) -> int:
        return len(self._parts.fitted)

    @property
    def _left_out(self) -> list[str]:
        reasons = self._parts.reasons
        sentences = [f"{group} is left out. {why}" for group, why in reasons.items()]
        if len(sentences) > _LISTED + 1:
            more = f"So are {len(sentences) - _LISTED} more groups, which skipped lists."
            return [*sentences[:_LISTED], more]
        return sentences

    @property
    def _warnings_table(self) -> pd.DataFrame:
        fitted = self._parts.fitted
        records = [(group, str(w)) for group, part in fitted.items() for w in part.warnings]
        return pd.DataFrame(records, columns=["group", "warning"])


def by_group(tables: Mapping[Any, pd.DataFrame]) -> pd.DataFrame:
    """Tables one beneath another, behind a column that says whose each row is."""
    joined = pd.concat(tables.values(), ignore_index=True)
    joined.insert(0, "group", [group for group, table in tables.items() for _ in range(len(table))])
    return joined
