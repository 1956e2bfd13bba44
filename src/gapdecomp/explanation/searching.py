"""A search for settings behind each of the largest gaps."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from gapdecomp.diagnostics import Diagnostic, Diagnostics, note, warning, warnings_in
from gapdecomp.errors import GapDecompWarning, IdentificationError, MissingExtraError
from gapdecomp.explanation.discovery.candidates import CandidatePool, Sources
from gapdecomp.explanation.discovery.findings import SettingSearch, find_settings
from gapdecomp.explanation.discovery.result import Discovery, Origin
from gapdecomp.explanation.evidence import Reading, noun
from gapdecomp.explanation.gaps import Gap
from gapdecomp.explanation.labels import Evaluation
from gapdecomp.inference.jobs import gather
from gapdecomp.inference.rates import WITH_CLASS


def search_gaps(
    task: Evaluation,
    say: Reading,
    sources: Sources,
    n_jobs: int | None,
) -> tuple[dict[Gap, Discovery], Diagnostics]:
    """Each search's outcome is its gap's own rate. Its p-values allow for the other searches."""
    task = task.on(replace(task.rows, settings=replace(task.rows.settings, parts=())))
    try:
        pool = CandidatePool.build(
            task.rows, sources, [task.truth.name, *task.truth.classes.values()]
        )
    except MissingExtraError as error:
        wording = "The vectors were not searched for settings. {why}"
        lacking = warning(GapDecompWarning, "vectors_not_searched", wording, why=str(error))
        rest = Sources(captions=sources.captions)
        discoveries, notes = search_gaps(task, say, rest, n_jobs) if rest else ({}, ())
        return discoveries, (lacking, *notes)
    gaps = say.leading
    workers = n_jobs if len(gaps) > 1 else 1  # the candidates' scores would travel for nothing
    done = gather(partial(_search, task, pool), gaps, workers, label="searches", progress=False)
    count = sum(isinstance(search, SettingSearch) for search in done)
    discoveries = {}
    found = list(pool.diagnostics)
    for gap, search in zip(gaps, done, strict=True):
        if isinstance(search, str):
            wording = "{model}No settings were searched for {gap}. {why}"
            values = {"model": say.model(gap.model), "gap": say.which(gap), "why": search}
            found.append(note("not_searched", wording, **values))
            continue
        discoveries[gap] = _discovery(say, gap, search, count, sources, task.rows.clustered_by)
        wording = "In the search for settings: {found}"
        known = set(map(str, task.rows.diagnostics))
        new = (one for one in warnings_in(search.diagnostics) if str(one) not in known)
        found += [Diagnostic(one.code, one.severity, wording, {"found": one}) for one in new]
    return discoveries, tuple(found)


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
    gap: Gap,
    search: SettingSearch,
    searches: int,
    sources: Sources,
    clustered: str | None,
) -> Discovery:
    truth, measure = say.evidence.truth, gap.measure
    level, among = truth.positive, "all rows"
    if not measure.overall:
        level = measure.level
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
            "Inference": "; ".join(filter(None, [tests, clustered])),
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
