"""Applying a construct to a table, and asking whether its labels are themselves stereotyped."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array, PathLike, Seed
from gapdecomp.constructs import matching
from gapdecomp.constructs.definition import RULES, Construct
from gapdecomp.constructs.matching import Hits, Texts
from gapdecomp.diagnostics import Diagnostic, issue, unused_options, warning
from gapdecomp.errors import DataError, GapDecompError, UnmatchedKeywordWarning, listing
from gapdecomp.inference.intervals import adjust_p_values
from gapdecomp.inference.jobs import root_seed, stream
from gapdecomp.inference.rates import GroupMeans, rate_gap
from gapdecomp.inputs import arguments
from gapdecomp.inputs.frames import as_frame, column, is_frame
from gapdecomp.inputs.joining import aligned
from gapdecomp.inputs.rows import Group, Rows, Variable, prepare

_VISUAL = ("object", "prompt")
_INTERVAL = ["conf_low", "conf_high", "p_value"]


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

    ``construct`` is a ``Construct``, a TOML file or a shipped construct's name. Keywords are sought
    in the column ``captions``, which has a text or a list in each row. ``objects`` is a column of
    lists, or several 0/1 columns. Prompts are compared with ``embeddings``, which are joined on
    ``id``, by their own model or by ``encoder``; those labels are model-labelled.

    The result has the data's index and 0/1 columns: the construct, which any rule implies, and each
    feature; each is followed by its ``_keyword``, ``_object`` and ``_prompt`` columns. A value is
    missing where a row has no caption and no other rule applies.

    With ``sample``, it has instead that many matches of each ``term``, drawn with ``rng``: their
    ``id``, ``words`` and ``caption``, beside the term's ``feature``, ``rule`` and ``matches``.

    Examples
    --------
    >>> import gapdecomp
    >>> df = gapdecomp.datasets.simulate_predictions(1000)
    >>> labels = gapdecomp.label(df, "cooking", captions="caption")
    >>> labels[["kitchen", "grilling"]].sum().to_dict()
    {'kitchen': 258, 'grilling': 91}
    """
    frame = as_frame(data)
    construct = construct if isinstance(construct, Construct) else Construct.load(construct)
    sample = None if sample is None else arguments.count(sample, "sample", low=1)
    hits, texts = matching.written_hits(frame, construct, captions, objects)
    if embeddings is not None:
        hits += matching.prompt_hits(frame, construct, embeddings, id, encoder)
    unused = unused_options({"rng": sample is None and rng != 0}, "no sample is drawn")
    issue([*unused, *_unmatched(hits, construct.name)])
    owners = [construct.name, *(feature.name for feature in construct.features)]
    hits.sort(key=lambda found: owners.index(found.owner))
    if sample is None:
        return label_columns(hits, construct.name, texts).set_axis(frame.index)
    ids = prepare(frame, [], id=id).keys.ids if id == "id" else column(frame, id)
    return _sample(hits, list(ids), texts, sample, rng)


def _unmatched(hits: Sequence[Hits], name: str) -> Iterator[Diagnostic]:
    """The keywords that match no caption. It is an error if nothing at all matches."""
    if not hits:
        raise DataError(
            f"No rule of {name!r} can be applied: give captions, objects or embeddings."
        )
    unmatched = [found for found in hits if not len(found.rows)]
    if len(unmatched) == len(hits):
        raise DataError(
            f"No image has the construct {name!r}: nothing matches "
            f"{listing([found.term for found in hits], 12)}. Check the spelling and the columns."
        )
    if words := [found.term for found in unmatched if found.rule == "keyword"]:
        wording = "In the construct {name!r}, no caption matches {words:12}."
        yield warning(UnmatchedKeywordWarning, "unmatched_words", wording, name=name, words=words)


def label_columns(hits: Sequence[Hits], name: str, captions: Texts) -> pd.DataFrame:
    size = len(captions)
    by_keyword = np.array([0.0 if texts else np.nan for texts in captions])
    rules: dict[str, dict[str, Array]] = {name: {}}
    for found in hits:
        own = rules.setdefault(found.owner, {})
        if found.rule not in own:
            own[found.rule] = by_keyword.copy() if found.rule == "keyword" else np.zeros(size)
        own[found.rule][found.rows] = 1
    every = [fired for own in rules.values() for fired in own.values()]
    columns = {}
    for owner, own in rules.items():
        columns[owner] = np.fmax.reduce(every if owner == name else list(own.values()))
        columns |= {f"{owner}_{rule}": fired for rule, fired in own.items()}
    return pd.DataFrame({k: v if np.isnan(v).any() else v.astype(int) for k, v in columns.items()})


def _sample(hits: list[Hits], ids: list[Any], texts: Texts, size: int, rng: Seed) -> pd.DataFrame:
    """Each term's first matches in one shuffle of the rows, so editing a term moves no other's."""
    rank = stream(root_seed(rng)).permutation(len(ids))
    records = []
    for found in hits:
        term = (found.owner, found.rule, found.term, len(found.rows))
        for row in found.rows[np.argsort(rank[found.rows])[:size]]:
            first = next(iter(texts[row] or ()), None)
            caption, words = found.quotes.get(row, (first, None))
            records.append((*term, ids[row], words, caption))
        if not len(found.rows):
            records.append((*term, None, None, None))
    names = ["feature", "rule", "term", "matches", "id", "words", "caption"]
    return pd.DataFrame(records, columns=names, dtype=object).astype({"matches": int})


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

    ``labels`` is what ``label`` gives for ``data``. ``group``, ``reference``, ``cluster``,
    ``level`` and ``id`` are as in ``decompose_groups``. Adjusted p-values are Holm's.

    ``by="feature"``: of a group's ``n`` images where a feature's object or prompt rule fired, how
    many are ``named`` by the construct's own words? Their ``share`` has Wilson's interval, and
    ``p_value`` tests its gap from the reference's. ``versus_others`` is the share less that of the
    group's images where only other features are seen.

    ``by="definition"``: under each narrower definition, the group's ``n`` images, their ``rate``,
    its ``gap`` from the reference's, and that gap's paired ``change`` from the first definition's.
    The rate is the construct's prevalence or, with a 0/1 column ``outcome``, its mean among those
    images: the recall, if it is a classifier's prediction.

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
        raise DataError(f"labels must be the whole table from label, not {type(labels).__name__}.")
    labels = aligned(labels, frame, None, "labels")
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
    names = {(owner, rule): f"{owner}_{rule}" for owner in labels for rule in RULES}
    present = {key: labels[name] for key, name in names.items() if name in labels}
    return {key: (own.astype(float) == 1).to_numpy() for key, own in present.items()}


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
        seen = np.any([fired for (owner, _), fired in visual.items() if owner == feature], axis=0)
        # Each group's images where it is seen; and after those, where only other features are.
        codes = rows.group + count * ~seen
        cells = replace(rows.groups, codes=codes, levels=pd.RangeIndex(2 * count))
        shares = GroupMeans.of(replace(rows, groups=cells), named, any_seen)
        versus = [shares.gaps([own], count + own) for own in range(count)]
        table = pd.DataFrame({"feature": feature, "n": shares.counts})
        table["named"] = np.bincount(codes[any_seen & (named == 1)], minlength=2 * count)
        table["share"] = shares.values
        table["conf_low"], table["conf_high"] = shares.intervals(level)
        table["p_value"] = pd.Series(shares.gaps(others, against).p_values, others)
        table = table[:count].assign(p_adjusted=np.nan)
        table["versus_others"] = [own.values[0] for own in versus]
        table["versus_others_p_adjusted"] = [own.p_values[0] for own in versus]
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
    definitions = dict(_definitions(labels))
    records = []
    for other in others:
        pair = rows.pair(other, against)
        first = None
        for definition, flags in definitions.items():
            having = flags[pair.positions]
            counted = 1.0 * having if outcome is None else pair[outcome]
            among = np.ones(len(pair), bool) if outcome is None else having
            gap = rate_gap(pair, counted, among, "gap")
            first = first or gap
            own, change = (one.tidy(level=level).iloc[0] for one in (gap, gap - first))
            reference_rate, rate = GroupMeans.of(pair, counted, among).values
            moved = [np.nan] * 3 if np.isnan(own["conf_low"]) else change[_INTERVAL]
            named = (definition, rows.levels[other], having[pair.group == 1].sum())
            estimates = (own["estimate"], *own[_INTERVAL], change["estimate"], *moved)
            records.append((*named, rate, reference_rate, *estimates))
    names = ["definition", "group", "n", "rate", "reference_rate", "gap", *_INTERVAL, "change"]
    table = pd.DataFrame(records, columns=[*names, "change_low", "change_high", "change_p"])
    table["change_p_adjusted"] = adjust_p_values(table.pop("change_p"), "holm")
    return table
