"""Applying a construct to a table, and asking whether the captions are themselves stereotyped."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array, PathLike, Seed
from gapdecomp.constructs import matching
from gapdecomp.constructs.definition import Construct
from gapdecomp.constructs.matching import Hits, Texts
from gapdecomp.diagnostics import unused_options
from gapdecomp.errors import DataError, UnmatchedKeywordWarning, listing
from gapdecomp.inference.jobs import root_seed, stream
from gapdecomp.inputs import arguments
from gapdecomp.inputs.frames import as_frame, check_aligned, column, is_frame
from gapdecomp.inputs.rows import Group, prepare


def label(
    data: Any,
    construct: Construct | PathLike,
    *,
    captions: Any = None,
    objects: Any = None,
    embeddings: Any = None,
    id: str = "id",
    encoder: Any = None,
    sample: int | None = None,
    rng: Seed = 0,
) -> pd.DataFrame:
    """Mark which images have a construct and each of its features, and by which rule.

    Parameters
    ----------
    data : pandas, polars or pyarrow table
    construct : Construct, the path of a TOML file, or a shipped construct's name
    captions : column name, optional
        A caption, or a list of them, per row. Turns on the keyword rules.
    objects : column name, or names of binary columns, optional
        A list of object names per row. Turns on the object rules.
    embeddings : Embeddings, optional
        Turns on the prompt rules, whose labels are model-labelled.
    id : str
        The column on which ``embeddings`` are joined, and that names the rows of a sample.
    encoder : Encoder or model name, optional
        Embeds the prompts. By default, the model that made the embeddings.
    sample : int, optional
        In place of the labels, return up to this many random matches of each keyword, object and
        prompt, drawn with ``rng``, so that bad matches can be seen.
    rng : int, Generator or None

    Returns
    -------
    DataFrame of 0/1, with the data's index
        First the construct, which any rule implies, and ``<construct>_keyword`` for its own words;
        then each feature and its ``_keyword``, ``_object`` and ``_prompt`` columns. A value is
        missing where a row has no caption and no other rule applies.
    DataFrame, if sample is given
        ``feature``, ``rule``, the ``term`` that fired and the number of rows that it ``matches``;
        then a row's ``id`` (its index, if there is no such column), the ``words`` that a keyword
        matched, and the ``caption``. A term with no match has one row, without an id.

    Raises
    ------
    DataError
        If the construct cannot be read, none of its rules can be applied, or no image has it.
    ModelError
        If the prompts cannot be embedded with the model of ``embeddings``.

    Examples
    --------
    >>> import gapdecomp
    >>> df = gapdecomp.datasets.simulate_predictions(1000)
    >>> labels = gapdecomp.label(df, "cooking", captions="caption")
    >>> labels[["kitchen", "grilling"]].sum().to_dict()
    {'kitchen': 258, 'grilling': 91}
    >>> seen = gapdecomp.label(df, "cooking", captions="caption", sample=1)
    >>> seen.query("matches > 0")["words"].tolist()
    ['stove', 'grill']
    """
    frame = as_frame(data)
    remarks = Remarks()
    construct = construct if isinstance(construct, Construct) else Construct.load(construct)
    if sample is None:
        remarks.extend(unused_options({"rng": rng != 0}, "no sample is drawn"))
    else:
        arguments.count(sample, "sample", low=1)
    hits: list[Hits] = []
    texts: Texts = [None] * len(frame)
    if captions is not None:
        texts = matching.row_texts(frame, captions, "captions")
        hits += matching.keyword_hits(texts, construct)
    if objects is not None:
        hits += matching.object_hits(frame, objects, construct)
    if embeddings is not None:
        hits += matching.prompt_hits(frame, construct, embeddings, id, encoder)
    _check_matched(hits, construct.name, remarks)
    owners = [construct.name, *(feature.name for feature in construct.features)]
    hits.sort(key=lambda found: owners.index(found.owner))
    if sample is None:
        table = _labels(hits, construct.name, texts).set_axis(frame.index)
    else:
        table = _sample(hits, _ids(frame, id), texts, sample, root_seed(rng))
    remarks.emit()
    return table


def _check_matched(hits: Sequence[Hits], name: str, remarks: Remarks) -> None:
    if not hits:
        raise DataError(
            f"No rule of {name!r} can be applied: give captions, objects or embeddings."
        )
    unmatched = [found.term for found in hits if found.rule == "keyword" and not len(found.rows)]
    missed = (
        f"no caption matches {listing(unmatched, 12)}"
        if unmatched
        else "no object or prompt matches"
    )
    if not any(len(found.rows) for found in hits):
        raise DataError(
            f"No image has the construct {name!r}: {missed}. Check the spelling and the columns."
        )
    if unmatched:
        remarks.warn(UnmatchedKeywordWarning(f"In the construct {name!r}, {missed}."))


def _labels(hits: Sequence[Hits], name: str, captions: Texts) -> pd.DataFrame:
    by_keyword = np.array([0.0 if texts else np.nan for texts in captions])
    rules: dict[str, dict[str, Array]] = {name: {}}
    for found in hits:
        own = rules.setdefault(found.owner, {})
        if found.rule not in own:
            own[found.rule] = (
                by_keyword.copy() if found.rule == "keyword" else np.zeros(len(captions))
            )
        own[found.rule][found.rows] = 1
    every = [fired for own in rules.values() for fired in own.values()]
    columns = {}
    for owner, own in rules.items():
        columns[owner] = np.fmax.reduce(every if owner == name else list(own.values()))
        columns |= {f"{owner}_{rule}": fired for rule, fired in own.items()}
    return pd.DataFrame({k: v if np.isnan(v).any() else v.astype(int) for k, v in columns.items()})


def _ids(frame: pd.DataFrame, id: str) -> list[Any]:
    if id != "id":
        return list(column(frame, id))
    return list(prepare(frame, [], id=id).keys.ids)


def _sample(
    hits: Sequence[Hits], ids: list[Any], captions: Texts, size: int, seed: np.random.SeedSequence
) -> pd.DataFrame:
    """Each term's first matches in one shuffle of the rows, so editing a term moves no other's."""
    rank = stream(seed).permutation(len(ids))
    records = []
    for found in hits:
        term = (found.owner, found.rule, found.term, len(found.rows))
        for row in found.rows[np.argsort(rank[found.rows])[:size]]:
            first = next(iter(captions[row] or ()), None)
            caption, words = found.quotes.get(row, (first, None))
            records.append((*term, ids[row], words, caption))
        if not len(found.rows):
            records.append((*term, None, None, None))
    names = ["feature", "rule", "term", "matches", "id", "words", "caption"]
    return pd.DataFrame(records, columns=names, dtype=object).astype({"matches": int})


def label_gap(labels: pd.DataFrame, data: Any, *, group: str, level: float = 0.95) -> pd.DataFrame:
    """Among images where a feature is seen, how often does the caption use the construct's word?

    A feature is seen where its object or prompt rule fired.

    Parameters
    ----------
    labels : DataFrame
        The result of ``label`` with captions, and with objects or embeddings.
    data : pandas, polars or pyarrow table
        The table that was labelled.
    group : str
        The column of groups.
    level : float
        The confidence level.

    Returns
    -------
    DataFrame
        By ``feature`` and ``group``: the images seen (``n``), those ``named``, their ``share`` with
        Wilson's interval, and Fisher's exact ``p_value`` against the first group. A group with no
        such image has no row.

    Raises
    ------
    DataError
        If ``labels`` lacks those rules' columns, or does not line up with ``data``.
    GapDecompError
        If ``level`` is not between 0 and 1.

    Examples
    --------
    >>> import gapdecomp
    >>> df = gapdecomp.datasets.simulate_predictions(1000).query("cooking == 1")
    >>> df = df.assign(objects="oven", caption=df["caption"].str.replace("at a stove", "cooking"))
    >>> labels = gapdecomp.label(df, "cooking", captions="caption", objects="objects")
    >>> gapdecomp.label_gap(labels, df, group="gender")[["feature", "group", "share"]].round(2)
       feature   group  share
    0  kitchen  female   0.95
    1  kitchen    male   0.46
    """
    from scipy.stats import fisher_exact
    from statsmodels.stats.proportion import proportion_confint

    frame = as_frame(data)
    indexed = isinstance(labels, pd.DataFrame)
    if not is_frame(labels):
        raise DataError(
            f"labels must be the whole table that label returns, not {type(labels).__name__}."
        )
    labels = as_frame(labels, "labels")
    name = labels.columns[0]
    check_aligned(labels if indexed else range(len(labels)), frame, "labels")
    visual = {f: [c for c in (f"{f}_object", f"{f}_prompt") if c in labels] for f in labels.columns}
    if f"{name}_keyword" not in labels or not any(visual.values()):
        raise DataError(
            "label_gap needs labels made with captions, from a construct that has keywords of "
            "its own, and with objects or embeddings."
        )
    alpha = 1 - arguments.number(level, "level", 0, 1)
    remarks = Remarks()
    rows = prepare(frame, [], group=Group(group, every=True))
    remarks.extend(rows.diagnostics)
    labels = labels.iloc[rows.positions]
    named = labels[f"{name}_keyword"].to_numpy(float)
    records = []
    for feature, rules in visual.items():
        seen = (labels[rules] == 1).any(axis=1).to_numpy() & ~np.isnan(named)
        counts = [
            [int((seen & (rows.group == g) & (named == v)).sum()) for v in (1, 0)]
            for g in range(len(rows.levels))
        ]
        for g, (yes, no) in enumerate(counts):
            if yes + no:
                compared = g > 0 and sum(counts[0]) > 0
                p_value = fisher_exact([counts[0], counts[g]]).pvalue if compared else np.nan
                interval = proportion_confint(yes, yes + no, alpha, "wilson")
                share = yes / (yes + no)
                records.append((feature, rows.levels[g], yes + no, yes, share, *interval, p_value))
    remarks.emit()
    return pd.DataFrame(
        records,
        columns=["feature", "group", "n", "named", "share", "conf_low", "conf_high", "p_value"],
    )
