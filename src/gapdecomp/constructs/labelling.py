"""Applying a construct to a table, and asking whether the captions are themselves stereotyped."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array, PathLike
from gapdecomp.constructs.definition import Construct, Feature
from gapdecomp.errors import DataError, Remarks, UnmatchedKeywordWarning
from gapdecomp.inputs import arguments, coding
from gapdecomp.inputs.frames import as_frame, check_aligned, column, has_column, is_frame
from gapdecomp.inputs.rows import Group, prepare
from gapdecomp.inputs.vectors import vector_rows


def keyword_pattern(phrase: str) -> re.Pattern[str]:
    """Whole words in any case, each with its regular English inflections."""
    parts = []
    for word in re.findall(r"[^\s-]+", phrase.casefold()):
        forms = {word, word + ("es" if word.endswith(("s", "x", "z", "ch", "sh")) else "s")}
        stem = word[:-1] if word.endswith("e") and not word.endswith("ee") else word
        if re.fullmatch(r"[^aeiou]*[aeiou][^aeiouwxy]", word):  # mop gives mopping, not moping
            stem = word + word[-1]
        if len(word) > 2:
            forms |= {stem + "ing", word + "d" if word.endswith("e") else stem + "ed"}
        if re.search(r"[^aeiou]y$", word):
            forms |= {word[:-1] + "ies", word[:-1] + "ied"}
        parts.append(
            "(?:" + "|".join(map(re.escape, sorted(forms if len(word) > 2 else {word}))) + ")"
        )
    return re.compile(r"(?<!\w)" + r"[\s-]+".join(parts) + r"(?!\w)")


def _cells(frame: pd.DataFrame, source: Any, name: str) -> list[list[str] | None]:
    """Each row's texts, or None where it has none recorded."""
    if isinstance(source, str):
        source = column(frame, source)
    if isinstance(source, Mapping) or not hasattr(source, "__len__"):
        raise DataError(
            f"{name} must be a column's name or one value per row, not {type(source).__name__}. "
            f"For a dict by id, pass data['id'].map({name})."
        )
    check_aligned(source, frame, name)
    return [_texts(value) for value in source]


def _texts(value: Any) -> list[str] | None:
    if isinstance(value, str):
        return [value]
    return list(map(str, value)) if hasattr(value, "__len__") else None


def _by_keyword(
    texts: Sequence[str | None], keywords: Sequence[str], unmatched: list[str]
) -> Array:
    fired = np.array([np.nan if text is None else 0.0 for text in texts])
    for keyword in keywords:
        stem = keyword.casefold().replace("-", " ").split()[0][:-1]
        pattern = keyword_pattern(keyword)
        hits = [i for i, text in enumerate(texts) if text and stem in text and pattern.search(text)]
        fired[hits] = 1
        if not hits:
            unmatched.append(keyword)
    return fired


def _object_sets(frame: pd.DataFrame, objects: Any) -> list[set[str]]:
    if (
        isinstance(objects, Collection)
        and not isinstance(objects, str | pd.Series | Mapping)
        and all(isinstance(o, str) and has_column(frame, o) for o in objects)
    ):
        present = np.array([coding.binary(column(frame, name)) == 1 for name in objects]).T
        names = np.array([name.casefold() for name in objects])
        return [set(names[row]) for row in present]
    cells = _cells(frame, objects, "objects")
    return [
        {part.strip(" []'\"").casefold() for text in c or () for part in re.split("[;,]", text)}
        for c in cells
    ]


def _by_prompt(
    frame: pd.DataFrame, construct: Construct, embeddings: Any, id: str, encoder: Any
) -> dict[str, Array]:
    from gapdecomp.embed.prompts import Prompter, default_cache
    from gapdecomp.embed.scores import cosines

    prompter = Prompter(embeddings, encoder, cache=default_cache())
    images = vector_rows(embeddings, frame, np.arange(len(frame)), id)

    prompted = [feature for feature in construct.features if feature.prompts]
    if not prompted:
        return {}
    background = construct.background if any(f.threshold is None for f in prompted) else ()
    texts = list(dict.fromkeys([*(text for f in prompted for text in f.prompts), *background]))
    scores = dict(zip(texts, cosines(embeddings, prompter(texts))[images].T, strict=True))

    def nearest(prompts: Sequence[str]) -> Array:
        return np.asarray(np.max([scores[text] for text in prompts], axis=0))

    def bar(feature: Feature) -> Any:
        if feature.threshold is not None:
            return feature.threshold
        rivals = [text for other in prompted if other is not feature for text in other.prompts]
        return nearest([*background, *rivals])

    return {f.name: (nearest(f.prompts) > bar(f)).astype(float) for f in prompted}


def label(
    data: Any,
    construct: Construct | PathLike,
    *,
    captions: Any = None,
    objects: Any = None,
    embeddings: Any = None,
    id: str = "id",
    encoder: Any = None,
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
        Turns on the prompt rules, whose labels are model-labelled. ``encoder`` embeds the prompts.

    Returns
    -------
    DataFrame of 0/1, with the data's index
        First the construct, which any rule implies, and ``<construct>_keyword`` for its own words;
        then each feature and its ``_keyword``, ``_object`` and ``_prompt`` columns. A value is
        missing where a row has no caption and no other rule applies.

    Examples
    --------
    >>> photos = pd.DataFrame({"caption": ["A man grilling.", "A chrome grille."]})
    >>> label(photos, "cooking", captions="caption")["grilling"].tolist()
    [1, 0]
    """
    frame = as_frame(data)
    remarks = Remarks()
    construct = construct if isinstance(construct, Construct) else Construct.load(construct)
    rules: dict[str, dict[str, Array]] = {
        name: {} for name in (construct.name, *(f.name for f in construct.features))
    }
    unmatched: list[str] = []
    if captions is not None:
        texts = [
            " . ".join(c).casefold() if c else None for c in _cells(frame, captions, "captions")
        ]
        owners: list[Construct | Feature] = [construct, *construct.features]
        for owner in owners:
            if owner.keywords:
                rules[owner.name]["keyword"] = _by_keyword(texts, owner.keywords, unmatched)
    if objects is not None:
        found = _object_sets(frame, objects)
        for feature in construct.features:
            if wanted := {name.casefold() for name in feature.objects}:
                rules[feature.name]["object"] = np.array(
                    [bool(wanted & row) for row in found], float
                )
    if embeddings is not None:
        for name, fired in _by_prompt(frame, construct, embeddings, id, encoder).items():
            rules[name]["prompt"] = fired
    every = [fired for own in rules.values() for fired in own.values()]
    if not every:
        raise DataError(
            f"No rule of {construct.name!r} can be applied: give captions, objects or embeddings."
        )
    columns = {}
    for name, own in rules.items():
        if own or name == construct.name:
            columns[name] = np.fmax.reduce(every if name == construct.name else list(own.values()))
            columns |= {f"{name}_{rule}": fired for rule, fired in own.items()}
    missed = (
        f"no caption matches {arguments.listing(unmatched, 12)}"
        if unmatched
        else "no object or prompt matches"
    )
    if not (columns[construct.name] == 1).any():
        raise DataError(
            f"No image has the construct {construct.name!r}: {missed}. Check the spelling and the "
            "columns."
        )
    if unmatched:
        remarks.warn(UnmatchedKeywordWarning(f"In the construct {construct.name!r}, {missed}."))
    remarks.emit()
    return pd.DataFrame(
        {k: v if np.isnan(v).any() else v.astype(int) for k, v in columns.items()}, frame.index
    )


def label_gap(labels: pd.DataFrame, data: Any, *, group: str, level: float = 0.95) -> pd.DataFrame:
    """Among images where a feature is seen, how often does the caption use the construct's word?

    ``labels`` is the result of ``label`` with captions, and with objects or embeddings. A feature
    is seen where its object or prompt rule fired.

    Returns
    -------
    DataFrame
        By ``feature`` and ``group``: the images seen (``n``), those ``named``, their ``share`` with
        Wilson's interval, and Fisher's exact ``p_value`` against the first group. A group with no
        such image has no row.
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
    rows = prepare(frame, [], remarks, group=Group(group, every=True))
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
