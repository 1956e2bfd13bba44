"""Regenerate tables S10 to S22, the figures, and the page of claims."""

import gc
from dataclasses import dataclass

import analyses
import checks
import claims
import inputs
import mediation
import pandas as pd
import slopes
import tradeoff
from common import Workspace, parser, run_script, say

CELEBA = (10, 11)
CAPTIONS = 14


@dataclass
class Kept:
    """What the later pages need of an analysis. It holds no vectors."""

    source: str
    group: str
    slopes: dict
    claims: list
    effects: dict | None = None
    tradeoff: object = None
    recall: pd.DataFrame | None = None


def report(space, number, subset, analysis, arguments):
    """Write the tables that need only this analysis."""
    say("Regressions and claims")
    kept = Kept(
        analysis.source,
        analysis.options["group"],
        slopes.both(analysis),
        claims.section(number, analysis),
    )
    if subset == "all":
        slopes.describe(space, number, analysis)
    if number != CAPTIONS:
        say("Mediation and the trade-off")
        kept.effects = mediation.tables(space, number, analysis)
        kept.tradeoff = tradeoff.fit(analysis)
    if number in CELEBA and not arguments.no_checks:
        if kept.group == "gender":
            checks.placebo(space, analysis, arguments.shuffles, arguments.jobs)
            checks.prototypes(space, analysis)
        kept.recall = checks.recall_gaps_if_possible(space, analysis)
    return kept


def read_arguments():
    options = parser(__doc__)
    options.add_argument(
        "--no-checks", action="store_true", help="skip the analyses that the paper lacks"
    )
    options.add_argument("--shuffles", type=int, help="of each placebo (default: 400)")
    options.add_argument(
        "--jobs", type=int, help="processes for the placebos, each with its own memory (default: 2)"
    )
    arguments = options.parse_args()
    for name, default, lowest in (("shuffles", 400, 2), ("jobs", 2, 1)):
        given = getattr(arguments, name)
        if given is None:
            setattr(arguments, name, default)
        elif arguments.no_checks:
            options.error(f"--{name} has no effect with --no-checks")
        elif given < lowest:
            options.error(f"--{name} must be at least {lowest}")
    return arguments


def main():
    arguments = read_arguments()
    space = Workspace.from_arguments(arguments, "dispersion")
    plan = analyses.plan(inputs.read(space))
    done = []
    for step, (number, builders) in enumerate(plan.items(), start=1):
        parts = {}
        for subset, build in builders.items():
            say(f"[{step}/{len(plan)}] Table S{number}, attributes: {subset}")
            parts[subset] = report(space, number, subset, build(space), arguments)
            gc.collect()  # so that this analysis's vectors are gone before the next one's come
        fits = {subset: part.slopes for subset, part in parts.items()}
        slopes.tables(space, number, fits, parts["all"].source)
        done += parts.values()
    say("Figures and the page of claims")
    four = [kept for kept in done if kept.effects]
    mediation.figures(space, four)
    tradeoff.figures(space, four)
    recall = {kept.source: kept.recall for kept in done if kept.recall is not None}
    if recall:
        checks.recall_table(space, recall)
    claims.write(space, [kept.claims for kept in done], recall)
    print(f"Wrote the tables, the figures and claims.md to {space.results}")


if __name__ == "__main__":
    run_script(main)
