"""Whether the labels are themselves stereotyped, and whether a gap rests on the definition."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.constructs.definition import RULES
from gapdecomp.diagnostics import issue
from gapdecomp.errors import DataError, GapDecompError
from gapdecomp.inference.intervals import adjust_p_values
from gapdecomp.inference.rates import GroupMeans, rate_gap
from gapdecomp.inputs import arguments
from gapdecomp.inputs.frames import as_frame, check_aligned, is_frame
from gapdecomp.inputs.rows import Group, Rows, Variable, prepare

_VISUAL = ("object", "prompt")
_CHANGE = {
    "estimate": "change",
    "conf_low": "change_low",
    "conf_high": "change_high",
    "p_value": "change_p_adjusted",
}


def label_gap(
    labels: pd.DataFrame,
    data: Any,
    *,
    group: str,
    by: str = "feature",
    outcome: str | None = None,
    reference: Any = None,
    cluster: Any = None,
    level: float = 0.95,
    id: str = "id",
) -> pd.DataFrame:
    """Test whether a construct's labels are stereotyped, or a gap depends on its definition.

    Parameters
    ----------
    labels : DataFrame
        What ``label`` gives for ``data``.
    by : {"feature", "definition"}
        ``"feature"`` asks how often the caption uses the construct's own word, among images where a
        feature is seen: where its object or prompt rule fired. ``"definition"`` gives the gap in
        the construct's prevalence under each narrower definition.
    outcome : column of 0 and 1, optional
        By definition, the gap is then in its mean among the construct's images: the recall gap, if
        it is a classifier's prediction.
    group, reference, cluster, level, id
        As in ``decompose_groups``.

    Returns
    -------
    DataFrame, by ``feature`` and ``group``
        The images seen (``n``), those ``named``, and their ``share`` with Wilson's interval.
        ``p_value`` tests its gap from the reference's, as a recall gap is tested.
        ``versus_others`` is the share less that of the group's images where only other features
        are seen. ``p_adjusted`` and ``versus_others_p_adjusted`` are Holm's, over the table. A
        group with no such image has no row.
    DataFrame, by ``definition`` and ``group``
        The group's images so defined (``n``), its ``rate``, the ``reference_rate``, and their
        ``gap`` with its interval and p-value; then that gap's paired ``change`` from the first
        definition's, with ``change_low``, ``change_high`` and ``change_p_adjusted``.

    Examples
    --------
    >>> import gapdecomp
    >>> df = gapdecomp.datasets.simulate_predictions(4000)
    >>> labels = gapdecomp.label(df, "cooking", captions="caption")
    >>> gaps = gapdecomp.label_gap(labels, df, group="gender", by="definition")
    >>> gaps[["definition", "gap", "change"]].head(3).round(2)
          definition   gap  change
    0    as labelled -0.19    0.00
    1   only kitchen -0.30   -0.11
    2  only grilling  0.11    0.30
    """
    arguments.choice(by, "by", ("feature", "definition"))
    if outcome is not None and by == "feature":
        raise GapDecompError("outcome is for by='definition'.")
    frame = as_frame(data)
    if not is_frame(labels):
        raise DataError(
            f"labels must be the whole table that label returns, not {type(labels).__name__}."
        )
    indexed = isinstance(labels, pd.DataFrame)
    labels = as_frame(labels, "labels")
    check_aligned(labels if indexed else range(len(labels)), frame, "labels")
    variables = [] if outcome is None else [Variable(outcome, "binary", "outcome")]
    rows = prepare(frame, variables, group=Group(group, every=True), cluster=cluster, id=id)
    if by == "feature":
        table = _by_feature(labels.iloc[rows.positions], rows, reference, level)
    else:
        unknown = labels.iloc[:, 0].isna().to_numpy()[rows.positions]
        rows = rows.require([], [(str(labels.columns[0]), unknown)])
        table = _by_definition(labels, rows, reference, outcome, level)
    issue(rows.diagnostics)
    return table


def _rules(labels: pd.DataFrame) -> dict[tuple[str, str], Array]:
    """By the construct or feature that owns a rule, and its kind: where it fired."""
    return {
        (owner, rule): (labels[f"{owner}_{rule}"].astype(float) == 1).to_numpy()
        for owner in labels
        for rule in RULES
        if f"{owner}_{rule}" in labels
    }


def _by_feature(labels: pd.DataFrame, rows: Rows, reference: Any, level: float) -> pd.DataFrame:
    own_word = f"{labels.columns[0]}_keyword"
    visual = {key: fired for key, fired in _rules(labels).items() if key[1] in _VISUAL}
    if own_word not in labels or not visual:
        raise DataError(
            "label_gap needs labels made with captions, from a construct that has keywords of "
            "its own, and with objects or embeddings. by='definition' takes any labels."
        )
    assert rows.groups is not None
    count = len(rows.levels)
    others, against = rows.against(reference) if count > 1 else ([], 0)
    named = labels[own_word].to_numpy(float)
    any_seen = np.any(list(visual.values()), axis=0) & ~np.isnan(named)
    tables = []
    for feature in dict.fromkeys(owner for owner, _ in visual):
        seen = any_seen & np.any(
            [v for (owner, _), v in visual.items() if owner == feature], axis=0
        )
        # Each group's images where it is seen; and after those, where only other features are.
        cells = replace(
            rows.groups, codes=rows.group + count * ~seen, levels=pd.RangeIndex(2 * count)
        )
        shares = GroupMeans.of(replace(rows, groups=cells), named, any_seen)
        versus = [shares.gaps([own], count + own) for own in range(count)]
        table = pd.DataFrame({"feature": feature, "n": shares.counts})
        table["named"] = np.bincount(cells.codes[any_seen & (named == 1)], minlength=2 * count)
        table["share"] = shares.values
        table["conf_low"], table["conf_high"] = shares.intervals(level)
        table["p_value"] = pd.Series(shares.gaps(others, against).p_values, others)
        table = table[:count].assign(
            p_adjusted=np.nan,
            versus_others=[own.values[0] for own in versus],
            versus_others_p_adjusted=[own.p_values[0] for own in versus],
        )
        table.insert(1, "group", rows.levels)
        tables.append(table)
    table = pd.concat(tables).query("n > 0").reset_index(drop=True)
    table["p_adjusted"] = adjust_p_values(table["p_value"], "holm")
    table["versus_others_p_adjusted"] = adjust_p_values(table["versus_others_p_adjusted"], "holm")
    return table


def _definitions(labels: pd.DataFrame) -> Iterator[tuple[str, Array]]:
    """Each definition's images, unless it has none, or the same rules as an earlier one."""
    rules, name = _rules(labels), labels.columns[0]
    if not any(fired.any() for fired in rules.values()):
        raise DataError("labels must be the whole table that label returns, with its rules.")
    features = list(dict.fromkeys(owner for owner, _ in rules if owner != name))
    kept = {
        "as labelled": list(rules),
        "own words only": [key for key in rules if key[0] == name],
        "captions only": [key for key in rules if key[1] not in _VISUAL],
        "seen only": [key for key in rules if key[1] in _VISUAL],
        **{f"only {own}": [key for key in rules if key[0] == own] for own in features},
        **{f"without {own}": [key for key in rules if key[0] != own] for own in features},
    }
    earlier: list[list[tuple[str, str]]] = []
    for definition, keys in kept.items():
        having = np.any([rules[key] for key in keys], axis=0)
        if having.any() and keys not in earlier:
            earlier.append(keys)
            yield definition, having


def _by_definition(
    labels: pd.DataFrame, rows: Rows, reference: Any, outcome: str | None, level: float
) -> pd.DataFrame:
    others, against = rows.against(reference)
    if not others:
        raise DataError(f"A gap needs two groups, and there is only {rows.levels[0]!r}.")
    definitions = dict(_definitions(labels))
    records = []
    for other in others:
        pair = rows.pair(other, against)
        first = None
        for definition, flags in definitions.items():
            having = flags[pair.positions]
            everyone = np.ones(len(pair), bool)
            counted, among = (
                (1.0 * having, everyone) if outcome is None else (pair[outcome], having)
            )
            gap = rate_gap(pair, counted, among, "gap")
            first = first or gap
            own, change = (one.tidy(level=level).iloc[0] for one in (gap, gap - first))
            reference_rate, rate = GroupMeans.of(pair, counted, among).values
            record = {"definition": definition, "group": rows.levels[other]}
            record |= {"n": having[pair.group == 1].sum(), "rate": rate}
            record |= {"reference_rate": reference_rate, "gap": own["estimate"]}
            record |= {name: own[name] for name in ("conf_low", "conf_high", "p_value")}
            records.append(record | {new: change[old] for old, new in _CHANGE.items()})
    table = pd.DataFrame(records)
    table.loc[table["conf_low"].isna(), list(_CHANGE.values())[1:]] = np.nan
    table["change_p_adjusted"] = adjust_p_values(table["change_p_adjusted"], "holm")
    return table
