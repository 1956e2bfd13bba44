"""The one step that prepares a table's rows for an analysis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp import limits
from gapdecomp._typing import Array
from gapdecomp.errors import DataError, Remarks
from gapdecomp.inputs import arguments, coding, ids
from gapdecomp.inputs.covariates import Covariates, locate
from gapdecomp.inputs.crossing import Crossing
from gapdecomp.inputs.frames import column, is_missing, per_row, resolve
from gapdecomp.inputs.groups import Contrast, check_two_levels, find_sides, two_groups
from gapdecomp.inputs.keys import Labels, RowKeys
from gapdecomp.inputs.levels import ordered_levels
from gapdecomp.inputs.settings import refuse_read_off_image, separate
from gapdecomp.inputs.small_samples import warn_of_few_clusters
from gapdecomp.inputs.variables import Masks, Variable, code, complete_rows, with_roles
from gapdecomp.inputs.vectors import unit_vectors

CLUSTER_ERRORS = ("jackknife", "sandwich")


@dataclass(frozen=True)
class Group:
    """The column of groups, or ``a * b``. With ``every`` level, rows are not narrowed to a pair."""

    name: str
    focal: Any = None
    reference: Any = None
    every: bool = False

    @classmethod
    def of(cls, contrast: Contrast) -> Group:
        return cls(contrast.column, contrast.focal, contrast.reference)


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows of ``frame`` that an analysis uses. Each array has one value for each of them.

    In a pair of groups, the reference has the code 0 and the focal group the code 1.
    """

    frame: pd.DataFrame
    positions: Array
    id: str
    values: dict[str, Array] = field(default_factory=dict)
    roles: dict[str, str] = field(default_factory=dict)
    groups: Labels | None = None
    direction: Contrast | None = None
    covariates: Covariates = field(default_factory=Covariates)
    conditions: Covariates = field(default_factory=Covariates)
    settings: Covariates = field(default_factory=Covariates)
    weights: Array | None = None
    weights_name: str | None = None
    clusters: Labels | None = None
    cluster_errors: str = "jackknife"
    in_other_groups: int = 0
    unlabelled: Array = field(default_factory=lambda: np.zeros(0, int))  # positions with no group
    others: Rows | None = None  # beside a pair with settings, the rows of the other groups

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, name: str) -> Array:
        """A variable's coded values."""
        return self.values[name]

    def column(self, name: str) -> pd.Series:
        """A column of the table as it is, in these rows."""
        return _in_rows(column(self.frame, name), self.positions)

    def unit_vectors(self, embeddings: Any) -> Array:
        return unit_vectors(embeddings, self.frame, self.positions, self.id)

    @property
    def group(self) -> Array:
        assert self.groups is not None
        return self.groups.codes

    @property
    def levels(self) -> list[Any]:
        assert self.groups is not None
        return list(self.groups.levels)

    @property
    def contrast(self) -> Contrast:
        assert self.direction is not None
        return self.direction

    @property
    def weights_or_ones(self) -> Array:
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def cluster_codes(self) -> Array | None:
        return None if self.clusters is None else self.clusters.codes

    @property
    def cluster_name(self) -> str | None:
        return None if self.clusters is None else self.clusters.name

    @property
    def clustered_by(self) -> str | None:
        """The summary's words on the clusters."""
        if self.clusters is None:
            return None
        return f"clustered by {self.clusters.name} ({self.cluster_errors})"

    @cached_property
    def keys(self) -> RowKeys:
        own = self.frame.get(self.id)
        if isinstance(own, pd.Series):
            found = pd.Index(own.array.take(self.positions), name=self.id)
        elif self.id in self.frame.index.names:
            found = self.frame.index.get_level_values(self.id)[self.positions]
        else:
            return RowKeys(self.frame.index[self.positions], None, self.groups, self.clusters)
        return RowKeys(found, self.id, self.groups, self.clusters)

    def take(self, chosen: Array) -> Rows:
        """Some of the rows: those flagged, or those at the given places, in that order."""
        if chosen.dtype == bool and chosen.all():
            return self
        return replace(
            self,
            positions=self.positions[chosen],
            values={name: values[chosen] for name, values in self.values.items()},
            groups=self.groups and replace(self.groups, codes=self.groups.codes[chosen]),
            weights=None if self.weights is None else self.weights[chosen],
            clusters=self.clusters and self.clusters.take(chosen),
        )

    def pair(self, focal: int, reference: int) -> Rows:
        """The rows of two groups, given by their codes."""
        assert self.groups is not None
        name = self.groups.name
        inside = (self.group == focal) | (self.group == reference)
        rows = self.take(inside)
        sides = (rows.group == focal).astype(np.intp)
        return replace(
            rows,
            groups=Labels(name, sides, self.groups.levels[[reference, focal]]),
            direction=Contrast(name, self.levels[focal], self.levels[reference], False),
            in_other_groups=self.in_other_groups + len(self) - len(rows),
            others=self.take(~inside) if self.settings and not inside.all() else None,
        )

    @cached_property
    def crossing(self) -> Crossing:
        assert self.groups is not None
        return Crossing.of(self.frame, self.groups.name, Remarks())

    def against(
        self, reference: Any, focal: Any = None, *, largest: bool = True
    ) -> tuple[list[int], int]:
        """The codes of the groups to compare, by default all the others, and of the reference.

        A reference that is not named is the ``largest`` group, or else the first.
        """
        crossed = self.crossing
        name = str(crossed.values.name)
        check_two_levels(self.levels, name)
        if largest:
            limits.check(len(self.levels), limits.GROUPS, f"Groups in {name!r}", "Merge levels.")
        wanted = crossed.level(focal), crossed.level(reference)
        one, zero = find_sides(*wanted, self.levels, crossed.values)
        if reference is None and largest:
            used = self.group if self.weights is None else self.group[self.weights > 0]
            sizes = np.bincount(used, minlength=len(self.levels))
            zero = int(np.where(np.arange(len(sizes)) == one, -1, sizes).argmax())
        return [g for g in range(len(self.levels)) if g != zero] if one is None else [one], zero

    def in_present_groups(self) -> Rows:
        """The same rows, without the levels whose every row was dropped."""
        assert self.groups is not None
        present = np.bincount(self.group, minlength=len(self.levels)) > 0
        codes = (np.cumsum(present) - 1)[self.group]
        return replace(self, groups=Labels(self.groups.name, codes, self.groups.levels[present]))

    def without(self, name: str) -> Rows:
        """The rows with the column ``name`` no longer among their covariates or settings."""
        return replace(
            self,
            covariates=self.covariates.without(name),
            settings=self.settings.without(name),
            others=self.others and self.others.without(name),
        )

    def with_values(self, name: str, values: Array) -> Rows:
        """The rows with a variable that the analysis computed."""
        return replace(self, values={**self.values, name: values})

    def require(
        self,
        variables: Sequence[Variable],
        remarks: Remarks,
        masks: Masks | None = None,
        *,
        empty_allowed: bool = False,
    ) -> Rows:
        """The rows that have these variables too, and that none of ``masks`` flags as missing."""
        roles = with_roles(self.roles, variables)
        spelt = {resolve(name, self.frame.columns): role for name, role in roles.items()}
        if len(spelt) < len(roles):
            raise DataError(f"One column has two roles among {arguments.listing(roles)}.")
        self.covariates.check_roles(spelt)
        self.conditions.check_roles(spelt)
        self.settings.check_roles(spelt, "setting")
        values = dict(self.values)
        missing = []
        for variable in variables:
            raw = self.column(variable.name)
            if variable.kind == "label":
                absent = is_missing(raw)
            else:
                values[variable.name] = self._code(variable, raw, remarks)
                absent = np.isnan(values[variable.name])
            if variable.needed_where is not None:
                absent = absent & (values[variable.needed_where] != 0)
            missing.append((variable.name, absent))
        complete = complete_rows([*missing, *(masks or [])], len(self), remarks, empty_allowed)
        others = self.others and self.others.require(variables, Remarks(), empty_allowed=True)
        return replace(self, values=values, roles=roles, others=others or None).take(complete)

    def _code(self, variable: Variable, values: pd.Series, remarks: Remarks) -> Array:
        if variable.untreated is None and variable.kind != "classes":
            return code(values, variable, remarks)
        # These rows may lack the untreated level, which is no mistake in naming it.
        return np.asarray(
            code(column(self.frame, variable.name), variable, remarks)[self.positions]
        )

    def describe(self, **left_out: int) -> str:
        """The summary's line on the rows used, less any that the analysis ``left_out`` itself."""
        dropped = len(self.frame) - self.in_other_groups - len(self)
        return used_of(
            len(self) - sum(left_out.values()),
            len(self.frame),
            dropped=dropped,
            in_other_groups=self.in_other_groups,
            **left_out,
        )


def prepare(
    frame: pd.DataFrame,
    variables: Sequence[Variable],
    remarks: Remarks,
    *,
    group: Group | None = None,
    covariates: Any = None,
    conditional_on: Any = None,
    settings: Any = None,
    annotations: Any = None,
    features: bool = False,
    weights: Any = None,
    cluster: Any = None,
    cluster_errors: str = "jackknife",
    id: str = "id",
) -> Rows:
    """Choose the groups, code the variables, and drop every row in which anything is missing.

    ``settings`` are only located: one that is missing drops no row. With ``features``, covariates
    that were read off the image join them, and ``annotations`` are covariates whatever their form.
    """
    arguments.choice(cluster_errors, "cluster_errors", CLUSTER_ERRORS)
    if cluster is None:
        unused = {"cluster_errors": cluster_errors != Rows.cluster_errors}
        arguments.warn_unused(unused, "there is no cluster", remarks)
    id = resolve(id, frame.columns)
    rows = Rows(frame, np.arange(len(frame)), id, cluster_errors=cluster_errors)
    masks: Masks = []
    if group is not None:
        rows = _grouped(rows, group, remarks)
        masks.append((group.name, rows.group < 0))

    roles = with_roles(rows.roles, variables)
    specs = {
        "covariates": covariates,
        "annotations": annotations,
        "conditional_on": conditional_on,
        "settings": settings,
    }
    confounders, declared, conditions, described = locate(specs, frame, id, roles)
    for own in (confounders, declared, conditions):
        own.check_roles(roles)
        masks += [(name, absent[rows.positions]) for name, absent in own.missing()]
    if features:
        refuse_read_off_image(conditions)
        confounders, described = separate(confounders, described)
    confounders = confounders.beside(declared)
    rows = replace(rows, covariates=confounders, conditions=conditions, settings=described)
    units = None if cluster is None else per_row(frame, cluster, "cluster")
    if units is not None:
        masks.append((str(units.name), is_missing(units)[rows.positions]))
    rows = rows.require(variables, remarks, masks)

    if weights is not None:
        survey = _in_rows(per_row(frame, weights, "weights"), rows.positions)
        rows = replace(rows, weights=coding.sampling_weights(survey), weights_name=str(survey.name))
    if units is not None:
        codes, levels = ids.units(_in_rows(units, rows.positions), remarks)
        rows = replace(rows, clusters=Labels(str(units.name), codes, _index(levels)))
    warn_of_few_clusters(rows.clusters, rows.weights, remarks)
    return rows


def used_of(used: int, total: int, **left_out: int) -> str:
    """How many things were used, and how many were left out for each reason."""
    reasons = [f"{count:,} {why.replace('_', ' ')}" for why, count in left_out.items() if count]
    text = f"{used:,} used of {total:,}"
    return f"{text} ({', '.join(reasons)})" if reasons else text


def _grouped(rows: Rows, group: Group, remarks: Remarks) -> Rows:
    """Rows with no group stay for now, with the code -1, so that the mask counts them."""
    crossed = Crossing.of(rows.frame, group.name, remarks)
    values = crossed.values
    contrast = None
    eligible = np.ones(len(rows), bool)
    if group.every:
        codes, levels = ordered_levels(values, remarks)
    else:
        focal, reference = crossed.level(group.focal), crossed.level(group.reference)
        contrast, codes, eligible = two_groups(values, focal, reference, remarks)
        levels = [contrast.reference, contrast.focal]
    grouped = replace(
        rows,
        roles=dict.fromkeys(crossed.names, "group"),
        groups=Labels(group.name, codes, _index(levels)),
        direction=contrast,
        in_other_groups=int((~eligible).sum()),
        unlabelled=np.flatnonzero(codes < 0),
    )
    return grouped.take(eligible)


def _index(levels: list[Any]) -> pd.Index:
    return pd.Index(levels, dtype=object, tupleize_cols=False)


def _in_rows(values: pd.Series, positions: Array) -> pd.Series:
    whole = len(positions) == len(values) and (np.diff(positions) > 0).all()
    return values if whole else values.iloc[positions]
