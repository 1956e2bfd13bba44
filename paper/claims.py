"""One page that sets each of the paper's claims beside what the data gave."""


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


def _claims(number, analysis):
    """Pairs of a claim and a function from a result and its kind of errors to a finding."""
    yield (
        "The slope is positive",
        lambda r, cov: _signed(_term(r.regress(cov_type=cov), "typicality")),
    )
    if number == 10:

        def fit(result, _):
            value = result.regress().rsquared_adj
            return f"{value:.2f}: " + ("agrees" if value > 0.5 else "**does not agree**")

        yield "Adjusted R² is above 0.5", fit
    if number == 14:
        return
    yield "The indirect effect is positive", lambda r, _: _signed(_term(r.mediate(), "indirect"))
    if number == 11:
        yield (
            "It is over half the total",
            lambda r, _: _bound(_term(r.mediate(), "proportion_mediated"), lambda v: v > 0.5),
        )
    yield (
        "Balancing erases nearly all of the direct effect (over 0.8)",
        lambda r, _: _bound(_term(r.erased(), "direct_share"), lambda v: v > 0.8),
    )
    yield (
        "It erases little of the indirect effect (under 0.5)",
        lambda r, _: _bound(_term(r.erased(), "indirect_share"), lambda v: v < 0.5),
    )
    for side, sign in (("focal", -1), ("reference", 1)):
        claim = (
            f"It costs {analysis.options[side]} where that group fits the stereotype (slope "
            f"{'<' if sign < 0 else '>'} 0)"
        )
        yield (
            claim,
            lambda r, _, side=side, sign=sign: _signed(
                _term(r.tradeoff(), f"typicality[{side}]"), sign
            ),
        )


def run(space, numbered, recall):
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
    ]
    for number, parts in numbered.items():
        for analysis in parts.values():
            lines += ["", f"## S{number}: {analysis.source}", ""]
            if len(analysis.paper.table) < 5:
                lines.append("Too few words have enough captions in both groups to fit a line.")
                continue
            lines += ["| Claim | The paper's settings | The defaults |", "|---|---|---|"]
            for claim, find in _claims(number, analysis):
                lines.append(
                    f"| {claim} | {find(analysis.paper, 'nonrobust')} | "
                    f"{find(analysis.default, 'HC3')} |"
                )
    if recall:
        lines += [
            "",
            "## With real zero-shot recall gaps in place of floors",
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
