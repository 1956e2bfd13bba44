"""The one step that prepares a table's rows for an analysis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from gapdecomp import limits
from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostics, distinct, note, warning
from gapdecomp.errors import DataError, DroppedRowsWarning
from gapdecomp.inputs import arguments, coding, ids
from gapdecomp.inputs.covariates import Covariates, locate, refuse_read_off_image, separate
from gapdecomp.inputs.frames import column, factorize, is_missing, per_row, resolve
from gapdecomp.inputs.groups import Checks, Contrast, Crossing, binned, choose_sides, two_groups
from gapdecomp.inputs.ids import Copies, Labels, RowKeys
from gapdecomp.inputs.joining import unmatched_rows
from gapdecomp.inputs.places import Places
from gapdecomp.inputs.vectors import unit_vectors

Masks = Sequence[tuple[str, Array]]


@dataclass(frozen=True)
class Group:
    """The column of groups, or ``a * b``."""

    name: str
    focal: Any = None
    reference: Any = None
    every: bool = False  # with every level, rows are not narrowed to a pair
    checked: Any = None  # rows are not narrowed yet, as a true group may differ from its guess
    check_probability: Any = None
    bins: Any = None

    @classmethod
    def of(cls, contrast: Contrast) -> Group:
        return cls(contrast.column, contrast.focal, contrast.reference)


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows of ``frame`` that an analysis uses. Each array has one value for each of them."""

    frame: pd.DataFrame
    positions: Array
    id: str
    values: dict[str, Array] = field(default_factory=dict)
    roles: dict[str, str] = field(default_factory=dict)
    groups: Labels | None = None  # in a pair, the reference has the code 0 and the focal group 1
    direction: Contrast | None = None
    covariates: Covariates = field(default_factory=Covariates)
    conditions: Covariates = field(default_factory=Covariates)
    settings: Covariates = field(default_factory=Covariates)
    weights: Array | None = None
    weights_name: str | None = None
    clusters: Labels | None = None
    in_other_groups: int = 0
    unlabelled: Array = field(default_factory=lambda: np.zeros(0, int))  # positions with no group
    others: Rows | None = None  # beside a pair with settings, the rows of the other groups
    diagnostics: Diagnostics = ()  # how columns were read, and which rows were dropped
    checks: Checks | None = None  # until ``as_sampled`` makes ``copies`` of the rows
    copies: Copies | None = None
    places: Places | None = None
    bins: dict[Any, float] = field(default_factory=dict)  # each one's mean of a continuous group
    grouping: str = ""  # the summary's words on how the groups were made
    ungrouped: Rows | None = None  # those of the unlabelled rows that lack no variable

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, name: str) -> Array:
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
    def sampled_by(self) -> str:
        """The option, if any, that only estimates from influence values can allow for."""
        return "checked" if self.checks or self.copies else "coordinates" * bool(self.places)

    @property
    def counts(self) -> Array:
        """How much of an image each row is."""
        return np.ones(len(self)) if self.copies is None else self.copies.shares

    @property
    def size(self) -> int:
        return round(self.counts.sum())

    def count(self, codes: Array, length: int) -> Array:
        """The images with each code, if they have any weight."""
        images = np.bincount(codes, self.counts * (self.weights_or_ones > 0), length)
        return np.rint(images).astype(np.intp)

    @property
    def cluster_codes(self) -> Array | None:
        return None if self.clusters is None else self.clusters.codes

    @property
    def cluster_name(self) -> str | None:
        return None if self.clusters is None else self.clusters.name

    @property
    def clustered_by(self) -> str | None:
        """The summary's words on the clusters."""
        name = self.cluster_name
        if self.places is not None:
            return f"spatial errors from {name} (Müller and Watson)"
        return f"clustered by {name} (jackknife)" if name else None

    @cached_property
    def keys(self) -> RowKeys:
        own = self.frame.get(self.id)
        labels = self.groups, None if self.copies else self.clusters, self.copies, self.places
        if isinstance(own, pd.Series):
            found = pd.Index(own.array.take(self.positions), name=self.id)
        elif self.id in self.frame.index.names:
            found = self.frame.index.get_level_values(self.id)[self.positions]
        else:
            return RowKeys(self.frame.index[self.positions], None, *labels)
        return RowKeys(found, self.id, *labels)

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
            checks=self.checks and self.checks.take(chosen),
            copies=self.copies and self.copies.take(chosen),
        )

    def pair(self, focal: int, reference: int) -> Rows:
        """The rows of two groups, given by their codes."""
        assert self.groups is not None
        name = self.groups.name
        inside = (self.group == focal) | (self.group == reference)
        rows = self.take(inside)
        beside = self.settings and not (inside.all() or self.copies)
        sides = (rows.group == focal).astype(np.intp)
        return replace(
            rows,
            groups=Labels(name, sides, self.groups.levels[[reference, focal]]),
            direction=Contrast(name, self.levels[focal], self.levels[reference], False),
            in_other_groups=self.in_other_groups + self.size - rows.size,
            others=self.take(~inside) if beside else None,
        )

    @cached_property
    def crossing(self) -> Crossing:
        assert self.groups is not None
        return Crossing.of(self.frame, self.groups.name)

    def against(self, reference: Any, focal: Any = None) -> tuple[list[int], int]:
        """The codes of the groups to compare, and of the reference, by ``choose_sides``."""
        what = f"Groups in {self.crossing.values.name!r}"
        remedy = "Merge levels. To cut a quantity, set bins."
        limits.check(len(self.levels), limits.GROUPS, what, remedy)
        sizes = self.count(self.group, len(self.levels))
        sizes = -np.arange(len(sizes)) if self.bins else sizes  # bins are measured from the lowest
        return choose_sides(self.crossing, self.levels, sizes, focal, reference)

    def in_present_groups(self) -> Rows:
        """The same rows, without the levels whose every row was dropped."""
        assert self.groups is not None
        if self.checks is not None:
            return self
        present = np.bincount(self.group, minlength=len(self.levels)) > 0
        codes = (np.cumsum(present) - 1)[self.group]
        return replace(self, groups=Labels(self.groups.name, codes, self.groups.levels[present]))

    def as_one_group(self) -> Rows:
        assert self.groups is not None
        one = Labels(self.groups.name, 0 * self.group, self.groups.levels[:1])
        return replace(self, groups=one)

    def without(self, name: str) -> Rows:
        """The rows with the column ``name`` no longer among their covariates or settings."""
        covariates = self.covariates.without(name)
        settings = self.settings.without(name)
        others = self.others and self.others.without(name)
        return replace(self, covariates=covariates, settings=settings, others=others)

    def with_values(self, name: str, values: Array) -> Rows:
        """The rows with a variable that the analysis computed."""
        return replace(self, values={**self.values, name: values})

    def require(
        self, variables: Sequence[Variable], masks: Masks = (), *, empty_allowed: bool = False
    ) -> Rows:
        """The rows that have these variables too, and that none of ``masks`` flags as missing."""
        roles = _with_roles(self, variables)
        self.covariates.beside(self.conditions).check_roles(roles)
        self.settings.check_roles(roles, "setting")
        values = dict(self.values)
        missing = []
        found = self.diagnostics
        for variable in variables:
            raw = self.column(variable.name)
            if variable.kind == "label":
                absent = is_missing(raw)
            else:
                # These rows may lack the untreated level, which is no mistake in naming it.
                whole = variable.untreated is not None or variable.kind == "classes"
                coded, notes = variable.code(column(self.frame, variable.name) if whole else raw)
                values[variable.name] = coded[self.positions] if whole else coded
                found += notes
                absent = np.isnan(values[variable.name])
            if variable.needed_where is not None:
                absent = absent & (values[variable.needed_where] != 0)
            missing.append((variable.name, absent))
        complete, dropped = _complete_rows([*missing, *masks], len(self), empty_allowed)
        others = self.others and self.others.require(variables, empty_allowed=True)
        found = distinct(found, dropped)
        rows = replace(self, values=values, roles=roles, others=others or None, diagnostics=found)
        return rows.take(complete)

    def describe(self, **left_out: int) -> str:
        """The summary's line on the rows used, less any that the analysis ``left_out`` itself."""
        dropped = len(self.frame) - self.in_other_groups - self.size
        reasons = {"dropped": dropped, "in_other_groups": self.in_other_groups, **left_out}
        used = used_of(self.size - sum(left_out.values()), len(self.frame), **reasons)
        return "; ".join(filter(None, [used, self.grouping]))


def prepare(
    frame: pd.DataFrame,
    variables: Sequence[Variable],
    *,
    group: Group | None = None,
    covariates: Any = None,
    conditional_on: Any = None,
    settings: Any = None,
    annotations: Any = None,
    features: bool = False,
    weights: Any = None,
    cluster: Any = None,
    coordinates: Any = None,
    id: str = "id",
) -> Rows:
    """Choose the groups, code the variables, and drop every row in which anything is missing.

    ``settings`` are only located: one that is missing drops no row. With ``features``, covariates
    that were read off the image join them, and ``annotations`` are covariates whatever their form.
    """
    id = resolve(id, frame.columns)
    rows = Rows(frame, np.arange(len(frame)), id)
    masks: list[tuple[str, Array]] = []
    if group is None:
        rows = replace(rows, diagnostics=tuple(unmatched_rows(frame, None)))
    else:
        rows = _grouped(rows, group)
        masks.append((group.name, rows.group < 0))

    specs = {
        "covariates": covariates,
        "annotations": annotations,
        "conditional_on": conditional_on,
        "settings": settings,
    }
    reserved = _with_roles(rows, variables)
    confounders, declared, conditions, described = locate(specs, frame, id, reserved)
    for own in (confounders, declared, conditions):
        masks += [(name, absent[rows.positions]) for name, absent in own.missing()]
    if features:
        refuse_read_off_image(conditions)
        confounders, described = separate(confounders, described)
    confounders = confounders.beside(declared)
    rows = replace(rows, covariates=confounders, conditions=conditions, settings=described)
    units = None if cluster is None else per_row(frame, cluster, "cluster")
    if units is not None:
        masks.append((str(units.name), is_missing(units)[rows.positions]))
    if len(rows.unlabelled):
        coded = rows.require(variables, empty_allowed=True)
        rows = replace(rows, ungrouped=coded.take(coded.group < 0))
    rows = rows.require(variables, masks)

    if weights is not None:
        every = per_row(frame, weights, "weights")
        survey = _in_rows(every, rows.positions)
        rows = replace(rows, weights=coding.sampling_weights(survey), weights_name=str(survey.name))
        if (ungrouped := rows.ungrouped) is not None:
            own = pd.to_numeric(every.iloc[ungrouped.positions], errors="coerce").to_numpy(float)
            ungrouped = replace(ungrouped, weights=own / coding.numbers(survey).mean())
            rows = replace(rows, ungrouped=ungrouped)
    if rows.checks is not None:
        rows = replace(rows, grouping=rows.checks.describe(rows.levels))
    if units is not None:
        codes, levels = factorize(_in_rows(units, rows.positions))
        clusters = Labels(str(units.name), codes, _index(levels))
        found = rows.diagnostics + ids.lookalike_notes(clusters.name, levels)
        rows = replace(rows, clusters=clusters, diagnostics=found)
    rows = _clustered_by_id(rows)
    if coordinates is None:
        return rows
    given = (rows.positions, rows.keys.units, rows.weights_or_ones)
    places, codes, name = Places.read(frame, coordinates, *given)
    clusters = Labels(name, codes, pd.RangeIndex(codes.max() + 1))
    return replace(rows, places=places, clusters=clusters)


def _clustered_by_id(rows: Rows) -> Rows:
    """Rows with one id are one image, and so no independent evidence. A missing id is unique."""
    keys = rows.keys
    if keys.clusters is not None or keys.column is None or keys.ids.is_unique:
        return rows
    values = pd.Series(keys.ids, dtype=object)
    absent = is_missing(values)
    values[absent] = [f"(row {position})" for position in rows.positions[absent]]
    codes, levels = factorize(values)
    if len(levels) == len(codes):
        return rows
    wording = "Values of {column} repeat, so each counts as one cluster."
    found = (*rows.diagnostics, note("ids_as_clusters", wording, column=keys.column))
    return replace(rows, clusters=Labels(keys.column, codes, _index(levels)), diagnostics=found)


def used_of(used: int, total: int, **left_out: int) -> str:
    """How many things were used, and how many were left out for each reason."""
    reasons = [f"{count:,} {why.replace('_', ' ')}" for why, count in left_out.items() if count]
    text = f"{used:,} used of {total:,}"
    return f"{text} ({', '.join(reasons)})" if reasons else text


def _grouped(rows: Rows, group: Group) -> Rows:
    """Rows with no group stay for now, with the code -1, so that the mask counts them."""
    crossed = Crossing.of(rows.frame, group.name)
    if group.bins is not None:
        others = {"A crossed group": crossed.factors, "checked": group.checked is not None}
        arguments.refuse(others, "bins")
        frame, bins, grouping = binned(rows.frame, group.name, group.bins)
        rows = replace(rows, frame=frame, bins=bins, grouping=grouping)
        crossed = Crossing.of(frame, group.name)
    contrast = None
    eligible = np.ones(len(rows), bool)
    if group.every:
        codes, levels = coding.ordered_levels(crossed.values)
    else:
        contrast, codes, eligible = two_groups(crossed, group.focal, group.reference)
        levels = [contrast.reference, contrast.focal]
    checks = None
    if group.checked is not None:
        checks = Checks.read(rows.frame, crossed, group.checked, group.check_probability)
        checks, usable = checks.usable()
        codes = np.where(usable, np.maximum(checks.guess, 0), -1)
        levels, eligible = coding.ordered_levels(crossed.values)[1], np.ones(len(rows), bool)
    elif group.check_probability is not None:
        raise DataError("check_probability needs checked, the column of true groups.")
    found = (*crossed.notes, *unmatched_rows(rows.frame, crossed.values))
    if aside := int((~eligible).sum()):
        wording = "Set aside {rows:,} rows in other levels of {column}."
        found += (note("other_groups", wording, rows=aside, column=group.name),)
    grouped = replace(
        rows,
        roles={resolve(name, rows.frame.columns): "group" for name in crossed.names},
        groups=Labels(group.name, codes, _index(levels)),
        direction=contrast,
        in_other_groups=aside,
        diagnostics=found,
        unlabelled=np.flatnonzero(codes < 0),
        checks=checks,
    )
    return grouped.take(eligible)


def _index(levels: list[Any]) -> pd.Index:
    return pd.Index(levels, dtype=object, tupleize_cols=False)


def _in_rows(values: pd.Series, positions: Array) -> pd.Series:
    whole = len(positions) == len(values) and (np.diff(positions) > 0).all()
    return values if whole else values.iloc[positions]


@dataclass(frozen=True)
class Variable:
    """A column that an analysis uses. A ``"label"`` is not coded, and only has to be present."""

    name: str
    kind: Literal["class", "classes", "binary", "number", "number or pair", "predictor", "label"]
    role: str | None = None  # with one, it cannot have a second, or be a covariate
    needed_where: str | None = None  # it may be missing where this earlier binary variable is 0
    untreated: Any = None  # of a class, the level for its absence
    positive: Any = None  # or else the level for its presence, against all the others

    def code(self, values: pd.Series) -> tuple[Array, Diagnostics]:
        """Its numbers, and the notes on how they were read."""
        if self.positive is not None or self.kind == "classes":
            first = self.untreated if self.positive is None else self.positive
            codes, _ = coding.classes(values, first)
            coded = codes if self.positive is None else codes == 0
            return np.where(codes < 0, np.nan, coded), coding.spelling_notes(values)
        if self.kind == "binary":
            return coding.binary(values), coding.number_notes(values)
        zero = self.untreated
        if self.kind in ("number or pair", "predictor"):
            zero = coding.first_of_two_words(values, as_predictor=self.kind == "predictor")
        if self.kind == "class" or zero is not None:
            return coding.membership(values, zero), coding.membership_notes(values, zero)
        return coding.measure(values), coding.measure_notes(values)


def _with_roles(rows: Rows, variables: Sequence[Variable]) -> dict[str, str]:
    roles = dict(rows.roles)
    for name, role in ((resolve(v.name, rows.frame.columns), v.role) for v in variables if v.role):
        if name in roles:
            raise DataError(f"{name!r} is the {roles[name]}, so it cannot also be the {role}.")
        roles[name] = role
    return roles


def _complete_rows(masks: Masks, count: int, empty_allowed: bool) -> tuple[Array, Diagnostics]:
    """Flag the rows with nothing missing: the one mask of an analysis."""
    by_name: dict[str, Array] = {}
    for name, absent in masks:
        if absent.any():
            by_name[name] = by_name.get(name, absent) | absent
    if not by_name:
        return np.ones(count, bool), ()
    keep = ~np.any(list(by_name.values()), axis=0)
    where = ", ".join([f"{name}: {absent.sum():,}" for name, absent in by_name.items()][:10])
    if not keep.any() and not empty_allowed:
        raise DataError(f"Every row has a missing value ({where}).")
    wording = "Dropped {dropped:,} of {count:,} rows with a missing value ({where})."
    values = {"dropped": int((~keep).sum()), "count": count, "where": where}
    return keep, (warning(DroppedRowsWarning, "dropped_rows", wording, **values),)
