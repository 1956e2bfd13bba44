"""A search for settings behind each of the largest gaps."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostic, Diagnostics, note, warnings_in
from gapdecomp.errors import DataError, IdentificationError
from gapdecomp.explanation.discovery.candidates import CandidatePool, Sources
from gapdecomp.explanation.discovery.findings import SettingSearch, find_settings
from gapdecomp.explanation.discovery.result import Discovery, Origin
from gapdecomp.explanation.discovery.words import restating_words
from gapdecomp.explanation.evidence import Reading, noun
from gapdecomp.explanation.gaps import Gap
from gapdecomp.explanation.labels import Evaluation
from gapdecomp.inference.jobs import gather
from gapdecomp.inference.rates import WITH_CLASS
from gapdecomp.inputs import coding
from gapdecomp.inputs.frames import fold, is_missing, resolve

_MOST_LEVELS = 100  # of a column that is searched unasked
_MOST_WORDS = 3  # in its typical level; more make a caption


def search_gaps(
    task: Evaluation,
    say: Reading,
    sources: Sources,
    n_jobs: int | None,
) -> tuple[dict[Gap, Discovery], Diagnostics]:
    """Each search's outcome is its gap's own rate. Its p-values allow for the other searches.

    With only the table's columns to search, a search that finds nothing is not reported.
    """
    rows = task.rows
    named = rows.covariates.variables | rows.settings.variables
    columns = (*named.values(), *_categories(task, sources, named))
    if not (sources or columns):
        return {}, ()
    task = task.on(replace(rows, settings=replace(rows.settings, parts=columns)))
    restating: frozenset[str] = frozenset()
    if sources.captions is not None:
        predictions = map(task.predicted, task.models)
        restating = restating_words(rows, sources.captions, task.true, predictions)
    classes = [task.truth.name, *task.truth.classes.values()]
    pool = CandidatePool.build(task.rows, sources, classes, restating)
    gaps = say.leading
    workers = n_jobs if len(gaps) > 1 else 1  # the candidates' scores would travel for nothing
    done = gather(partial(_search, task, pool), gaps, workers, label="searches", progress=False)
    count = sum(isinstance(search, SettingSearch) for search in done)
    discoveries = {}
    found = list(pool.diagnostics)
    for gap, search in zip(gaps, done, strict=True):
        if not sources and (
            isinstance(search, str) or not (search.confirmed or search.equally_common)
        ):
            continue
        if isinstance(search, str):
            wording = "{model}No settings were searched for {gap}. {why}"
            values = {"model": say.model(gap.model), "gap": say.which(gap), "why": search}
            found.append(note("not_searched", wording, **values))
            continue
        discoveries[gap] = _discovery(say, task, gap, search, count, sources)
        wording = "In the search for settings: {found}"
        known = set(map(str, task.rows.diagnostics))
        new = (one for one in warnings_in(search.diagnostics) if str(one) not in known)
        found += [Diagnostic(one.code, one.severity, wording, {"found": one}) for one in new]
    return discoveries, tuple(found) if sources or discoveries else ()


def _categories(task: Evaluation, sources: Sources, named: Collection[str]) -> Iterator[pd.Series]:
    """The table's other columns that describe the images in a few words, as a camera's name does.

    Numbers, yes and no, and the classes' own labels may well be another model's output. So is a
    column that tells a model's prediction, or whether it was right. One with the groups' own
    labels is another reading of the group.
    """
    rows = task.rows
    captions = sources.captions if isinstance(sources.captions, str) else None
    taken = filter(None, [*rows.roles, *named, rows.id, rows.cluster_name, captions])
    used = {resolve(name, rows.frame.columns) for name in taken}
    labels = {*map(fold, [*task.truth.levels, *rows.levels]), *coding.YES_NO}
    for name, values in rows.frame.items():
        if name in used or pd.api.types.is_numeric_dtype(values):
            continue
        with suppress(DataError):  # dates, lists and quantities
            if len(coding.merged_levels(values.head(10 * _MOST_LEVELS))[1]) > _MOST_LEVELS:
                continue
            own = values.iloc[rows.positions]
            codes, levels = coding.merged_levels(own)
            words = [len(str(level).split()) for level in levels]
            few = 1 < len(levels) <= min(_MOST_LEVELS, len(rows) // 20)
            if not few or np.median(words) > _MOST_WORDS or labels & set(map(fold, levels)):
                continue
            outputs = (own for m in map(task.predicted, task.models) for own in (m, m == task.true))
            if coding.is_categorical(own) and not any(_tells(codes, own) for own in outputs):
                absent = is_missing(values)  # a column that nobody asked for must cost no row
                yield values.astype(object).mask(absent, "(missing)") if absent.any() else values


def _tells(codes: Array, values: Array) -> bool:
    """Whether rows with one code always have one value."""
    seen = np.zeros(codes.max() + 2, values.dtype)
    seen[codes] = values
    return bool((seen[codes] == values).all())


def _search(task: Evaluation, pool: CandidatePool, gap: Gap) -> SettingSearch | str:
    """One gap's search, or why there is none."""
    task = task.on(task.rows.pair(gap.group, gap.versus))
    rate = gap.measure.rate
    counted, among = gap.measure.flags(task.true, task.predicted(gap.model))
    rows = task.rows.with_values(noun(rate), counted).take(among)
    try:
        return find_settings(rows, noun(rate), pool, marks_errors=rate.better < 0)
    except IdentificationError as error:
        return str(error)


def _discovery(
    say: Reading,
    task: Evaluation,
    gap: Gap,
    search: SettingSearch,
    searches: int,
    sources: Sources,
) -> Discovery:
    truth, measure = task.truth, gap.measure
    level, among = truth.positive, "all rows"
    if measure.code is not None:
        level = truth.classes[measure.code]
        among = (
            f"rows {'with' if measure.rate.among == WITH_CLASS else 'without'} {truth.label(level)}"
        )
    settings = (replace(s, p_value=min(s.p_value * searches, 1.0)) for s in search.settings)
    tests = f"on the held-out half; Holm's p-values times {searches} search(es)"
    return Discovery(
        nobs=len(search.ids),
        _title=f"{say.model(gap.model)}Settings behind {say.which(gap)}",
        _facts={
            "Gap": str(search.contrast),
            "Candidates": search.searched,
            "Inference": "; ".join(filter(None, [tests, task.rows.clustered_by])),
        },
        diagnosed=search.diagnostics,
        search=replace(search, settings=tuple(settings)),
        origin=Origin(
            class_name=None if level is None else truth.name,
            untreated=None,
            among=among,
            marks_errors=measure.rate.better < 0,
            had_embeddings=sources.embeddings is not None,
            had_captions=sources.captions is not None,
            positive=level,
        ),
    )
