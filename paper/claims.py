"""One page that sets each of the paper's claims beside what the data gave."""

from analyses import PAPER
from common import DEFAULT_ERRORS, PAPER_ERRORS

LARGE_CELL = 30


def _value(row):
    return f"{row['estimate']:.3g} [{row['conf_low']:.3g}, {row['conf_high']:.3g}]"


def _signed(row, sign=1):
    low, high = sorted((sign * row["conf_low"], sign * row["conf_high"]))
    if low > 0:
        return f"{_value(row)}: agrees"
    if high < 0:
        return f"{_value(row)}: **opposite**"
    return f"{_value(row)}: **not shown**"


def _bound(row, holds):
    ends = [holds(row["conf_low"]), holds(row["conf_high"])]
    if all(ends):
        return f"{_value(row)}: agrees"
    if any(ends):
        return f"{_value(row)}: **not shown**"
    return f"{_value(row)}: **does not agree**"


def _term(result, name):
    return result.tidy().set_index("term").loc[name]


def _slope(result, errors):
    return _signed(_term(result.regress(cov_type=errors.single), "typicality"))


def _mediated(result, errors, name):
    return _term(result.mediate(cov_type=errors.single), name)


def _erased(result, errors, effect, holds):
    """A share of an effect that may be zero supports no claim."""
    share = _term(result.erased(cov_type=errors.single), f"{effect}_share")
    pooled = _mediated(result, errors, effect)
    if pooled["conf_low"] <= 0 <= pooled["conf_high"]:
        return f"{_value(share)}: **not shown** (the effect may be zero)"
    return _bound(share, holds)


def _small_cells(analysis):
    """Where the defaults warn, the slope without small cells and the warnings themselves."""
    if not analysis.default.warnings:
        return []
    paper = _slope(analysis.measured(min_cell=LARGE_CELL, **PAPER), PAPER_ERRORS)
    default = _slope(analysis.measured(min_cell=LARGE_CELL), DEFAULT_ERRORS)
    return [
        f"| The slope is positive without cells of under {LARGE_CELL} | {paper} | {default} |",
        "",
        *(f"Warning under the defaults: {warning}" for warning in analysis.default.warnings),
    ]


def _claims(number, analysis):
    """Pairs of a claim and a function from a result and its kind of errors to a finding."""
    yield "The slope is positive", _slope
    if number == 10:

        def fit(result, errors):
            value = result.regress(cov_type=errors.single).rsquared_adj
            return f"{value:.2f}: " + ("agrees" if value > 0.5 else "**does not agree**")

        yield "Adjusted R² is above 0.5", fit
    if number == 14:
        return
    yield "The indirect effect is positive", lambda r, e: _signed(_mediated(r, e, "indirect"))
    if number == 11:
        yield (
            "It is over half the total",
            lambda r, e: _bound(_mediated(r, e, "proportion_mediated"), lambda v: v > 0.5),
        )
    yield (
        "Balancing erases nearly all of the direct effect (over 0.8)",
        lambda r, e: _erased(r, e, "direct", lambda v: v > 0.8),
    )
    yield (
        "It erases little of the indirect effect (under 0.5)",
        lambda r, e: _erased(r, e, "indirect", lambda v: v < 0.5),
    )
    for side, sign in (("focal", -1), ("reference", 1)):
        claim = (
            f"It costs {analysis.options[side]} where that group fits the stereotype (slope "
            f"{'<' if sign < 0 else '>'} 0)"
        )
        yield (
            claim,
            lambda r, e, side=side, sign=sign: _signed(
                _term(r.tradeoff(cov_type=e.stacked), f"typicality[{side}]"), sign
            ),
        )


def section(number, analysis):
    """One analysis's lines of the page."""
    lines = ["", f"## S{number}: {analysis.source}", ""]
    if len(analysis.paper.table) < 5:
        return [*lines, "Too few words have enough captions in both groups to fit a line."]
    lines += ["| Claim | The paper's settings | The defaults |", "|---|---|---|"]
    for claim, find in _claims(number, analysis):
        lines.append(
            f"| {claim} | {find(analysis.paper, PAPER_ERRORS)} | "
            f"{find(analysis.default, DEFAULT_ERRORS)} |"
        )
    return lines + _small_cells(analysis)


def write(space, sections, recall):
    lines = [
        "# The paper's claims, and what these data give",
        "",
        "Written by `paper/run.py`. Brackets hold 95% intervals. A claim *agrees* when its whole "
        "interval",
        "does, and is *not shown* when the interval spans both answers. The bounds 0.8 and 0.5 "
        "are our",
        'reading of "nearly all" and "little". That balancing erases the direct effect',
        "and not the indirect one is expected of any data, by geometry;",
        "the empirical claim is the slope.",
        "",
        "The paper's settings take the attributes to be independent. The defaults allow for the",
        "people or images that they share, so judge a claim by the last column.",
    ]
    for own in sections:
        lines += own
    if recall:
        lines += [
            "",
            "## With real zero-shot recall gaps in place of floors",
            "",
            "These intervals resample attributes alone. They ignore shared people, so they can be",
            "too narrow.",
            "",
            "| Analysis | Total | Indirect |",
            "|---|---|---|",
        ]
        for source, table in recall.items():
            terms = table.set_index("term")
            lines.append(
                f"| {source} | {_signed(terms.loc['total'])} | {_signed(terms.loc['indirect'])} |"
            )
    (space.results / "claims.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
