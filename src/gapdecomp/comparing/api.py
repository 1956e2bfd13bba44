"""The entry points for several results: ``compare`` and ``table``."""

from collections.abc import Mapping
from typing import Any

from gapdecomp.comparing.result import FitComparison
from gapdecomp.comparing.side_by_side import MOST_DIGITS, ResultTable
from gapdecomp.decomposition.result import Decomposition
from gapdecomp.diagnostics import issue
from gapdecomp.errors import GapDecompError, listing, quoted
from gapdecomp.inputs import arguments
from gapdecomp.results.base import Result
from gapdecomp.results.groups import Parts


def compare(results: Mapping[Any, Decomposition]) -> FitComparison:
    """How a gap and its components change from one model to another, on the same images.

    Each result is set against the first. Rows are matched by id, and their influence values (Yu and
    Elwert 2025, doi:10.1214/24-AOAS1990) are subtracted, within clusters if there are any. A row
    that only one fit has counts for that fit alone. The errors do not cover training the
    classifiers again.

    Parameters
    ----------
    results : dict
        Two or more results of ``decompose``, by label. They must have the same groups, direction,
        class, terms and coding of the outcome.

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
    given = _labelled(results, "compare", fewest=2)
    for label, own in given.items():
        if not isinstance(own, Decomposition):
            raise GapDecompError(
                f"compare takes results of decompose, and {quoted(label)} is of type "
                f"{type(own).__name__}. From decompose_groups, pass one group's: result[group]. "
                "For mediations or audits, subtract their .estimates."
            )
    result = FitComparison.of(Parts(("model",), given))
    issue(result.diagnosed)
    return result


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
    given = _labelled(results, "table", fewest=1)
    if not isinstance(stars, bool):
        raise GapDecompError(f"stars must be True or False, not {stars!r}.")
    if not isinstance(labels, Mapping | None):
        raise GapDecompError("labels must be a dict, such as {'total': 'Gap'}.")
    if digits is not None:
        arguments.count(digits, "digits", high=MOST_DIGITS)
    texts = {str(name): str(text) for name, text in (labels or {}).items()}
    result = ResultTable.of(Parts(("result",), given), stars, texts, digits)
    issue(result.diagnosed)
    return result


def _labelled(results: Any, function: str, fewest: int) -> dict[str, Any]:
    if not isinstance(results, Mapping) or len(results) < fewest:
        raise GapDecompError(
            f"{function} takes a dict of labelled results, at least {fewest}, such as "
            "{'before': r1, 'after': r2}."
        )
    labelled = {str(label): result for label, result in results.items()}
    if len(labelled) < len(results) or not all(map(str.strip, labelled)):
        raise GapDecompError(f"Labels must differ as text, and not be blank: {listing(results)}.")
    for label, result in labelled.items():
        if not isinstance(result, Result):
            raise GapDecompError(f"{quoted(label)} is not the result of an analysis.")
    return labelled
