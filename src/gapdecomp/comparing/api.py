"""The entry points for several results: ``compare`` and ``table``."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gapdecomp._remarks import Remarks
from gapdecomp.comparing import columns, describing, labelled, wording
from gapdecomp.comparing.paired import pair_fits
from gapdecomp.comparing.result import FitComparison
from gapdecomp.comparing.side_by_side import ResultTable
from gapdecomp.decomposition.fit import Fit
from gapdecomp.decomposition.result import Decomposition
from gapdecomp.errors import GapDecompError, UnusedOptionWarning, listing, quoted, suggestion
from gapdecomp.inputs import arguments
from gapdecomp.results.base import Result


def compare(results: Mapping[Any, Decomposition]) -> FitComparison:
    """How a gap and its components change from one model to another, on the same images.

    Each result is set against the first. Rows are matched by id and their influence values are
    subtracted, within clusters if there are any, so the errors allow for the shared images. A row
    that only one fit has counts for that fit alone. The classifiers are held fixed: the errors do
    not cover training them again.

    Parameters
    ----------
    results : dict
        Two or more results of ``decompose``, by label. They must have the same groups, direction,
        class, terms and coding of the outcome.

    Returns
    -------
    FitComparison

    Raises
    ------
    DataError
        If the results' rows cannot be matched, they share none, or a shared row's class differs.
    GapDecompError
        If there are under two results, one is not from ``decompose``, or they answer different
        questions.

    References
    ----------
    Yu and Elwert (2025), doi:10.1214/24-AOAS1990, for the components and their influence functions.

    Examples
    --------
    >>> import gapdecomp
    >>> df = gapdecomp.datasets.simulate_cooking(2000)
    >>> df["fixed"] = df["correct"].where(df["outdoors"] == 0, 1)
    >>> before = gapdecomp.decompose("correct ~ cooking | gender", df)
    >>> after = gapdecomp.decompose("fixed ~ cooking | gender", df)
    >>> change = gapdecomp.compare({"before": before, "after": after})
    >>> round(float(change.params["after: total"]), 2)
    0.04
    """
    given = labelled.read(results, "compare", fewest=2)
    fits = {label: _fit(label, result) for label, result in given.items()}
    remarks = Remarks()
    paired = pair_fits(fits, remarks)
    labelled.carry_warnings(given, remarks)
    for note in wording.notes(paired):
        remarks.note(note)
    names = paired.names
    outcomes = ", ".join(dict.fromkeys(paired.outcomes))
    result = FitComparison(
        nobs=paired.nobs,
        _title=f"Comparison of {outcomes} ~ {names.treatment} | {names.contrast.column}",
        _facts=wording.facts(paired),
        diagnosed=remarks,
        _paired=paired,
    )
    remarks.emit()
    return result


def _fit(label: str, result: Result) -> Fit:
    if not isinstance(result, Decomposition):
        raise GapDecompError(
            f"compare takes results of decompose, and {quoted(label)} is of type "
            f"{type(result).__name__}. From decompose_groups, pass one group's: result[group]. For "
            "mediations or audits, subtract their .estimates."
        )
    return result.fit


def table(
    results: Mapping[Any, Result],
    *,
    stars: bool = False,
    labels: Mapping[str, str] | None = None,
    digits: int | None = None,
) -> ResultTable:
    """Set results side by side, as a journal does: in text, HTML, LaTeX or Word.

    A star in one column and none in the next is no evidence that they differ. ``compare`` tests
    that, and its result can be a column too.

    Parameters
    ----------
    results : dict
        A column for each label: any result whose ``tidy()`` has estimates and errors. Rows line
        up by ``term``, and by the columns before it, such as ``group``.
    stars : bool
        Mark p-values under 0.05, 0.01 and 0.001, and add the legend.
    labels : dict, optional
        What to print for a term, a key or a row of the footer: ``{"total": "Accuracy gap"}``.
    digits : int, optional
        Decimals. The default gives the smallest error two figures, and is at least 3.

    Returns
    -------
    ResultTable

    Raises
    ------
    LimitError
        If ``digits`` is too large.
    GapDecompError
        If a value is not a result whose ``tidy()`` has estimates and errors, or an option is of the
        wrong kind.

    Examples
    --------
    >>> import gapdecomp
    >>> df = gapdecomp.datasets.simulate_cooking(2000)
    >>> raw = gapdecomp.decompose("correct ~ cooking | gender", df)
    >>> adjusted = gapdecomp.decompose("correct ~ cooking | gender", df, covariates="outdoors")
    >>> both = gapdecomp.table({"Raw": raw, "Adjusted": adjusted}, stars=True)
    >>> "Raw & Adjusted" in both.to_latex()
    True
    """
    given = labelled.read(results, "table", fewest=1)
    if not isinstance(stars, bool):
        raise GapDecompError(f"stars must be True or False, not {stars!r}.")
    estimates = columns.stacked(given, 0.95)
    if digits is None:
        digits = columns.digits_for(estimates)
    summaries = {label: result.summary() for label, result in given.items()}
    footer = describing.footer(given, summaries, estimates)

    remarks = Remarks()
    for text in describing.notes(summaries, estimates, stars):
        remarks.note(text)
    labelled.carry_warnings(given, remarks)
    if "Gap" in footer:
        describing.warn_of_opposite_gaps(dict(zip(given, footer["Gap"], strict=True)), remarks)
    keys = columns.keys_of(estimates)
    shown = {*keys, *footer, *estimates[[*keys, "term"]].to_numpy().ravel()}
    result = ResultTable(
        nobs=max(result.nobs for result in given.values()),
        _title="Estimates side by side",
        _facts=describing.as_facts(footer, list(given)),
        diagnosed=remarks,
        _results=given,
        _footer=footer,
        _labels=_labels(labels, shown.union(*footer.values()), remarks),
        _stars=stars,
        _digits=arguments.count(digits, "digits", high=columns.MOST_DIGITS),
    )
    remarks.emit()
    return result


def _labels(labels: Any, shown: set[str], remarks: Remarks) -> dict[str, str]:
    if labels is None:
        return {}
    if not isinstance(labels, Mapping):
        raise GapDecompError(
            f"labels must be a dict such as {{'total': 'Gap'}}, not {type(labels).__name__}."
        )
    texts = {str(name): str(text) for name, text in labels.items()}
    if unused := [name for name in texts if name not in shown]:
        remarks.warn(
            UnusedOptionWarning(
                f"Ignored the labels for {listing(unused)}: the table has no such term "
                f"or key.{suggestion(unused[0], sorted(shown))}"
            )
        )
    return texts
