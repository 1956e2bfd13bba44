"""Tables S10 to S22 of the dispersion paper, its figures, and its claims beside what we find."""

import gc
from dataclasses import replace

import analyses
import dispersion_page as layout
import numpy as np
import pandas as pd
from common import Workspace, encoder, model_name, parser, run_script, say
from output import Page, stack

import gapdecomp
from gapdecomp import embed
from gapdecomp.geometry.study import Study

# The options of ``dispersion``, and the errors of one equation and of two stacked.
SETTINGS = {
    "paper": ({"statistic": "median", "floors": "in_sample"}, "nonrobust", "cluster"),
    "defaults": ({}, "two_way", "two_way"),
}
FEWEST_ATTRIBUTES = 5


def by_person(analysis):
    """As in the paper's script, a cell holds any photo of a person who has the attribute in one."""
    table, names = analysis.table, list(analysis.options["attributes"])
    has = table.groupby("identity")[names].transform("max")
    return replace(analysis, table=table.assign(**has))


def fits(analysis, result, settings):
    """Every model of the numbered tables, by name."""
    options, errors, stacked = SETTINGS[settings]
    yield "slope", result.regress(cov_type=errors)
    table = result.table.set_index("attribute")
    subsets = {"large cells": table[["n_focal", "n_reference"]].min(axis=1) >= layout.LARGE_CELL}
    if rated := "typicality" in analysis.options:
        subsets["strong words"] = ~table["typicality"].between(3, 5)
    for name, kept in subsets.items():
        if FEWEST_ATTRIBUTES <= kept.sum() < len(kept):
            own = {"attributes": list(kept.index[kept]), "typicality": table["typicality"][kept]}
            yield name, analysis.measured(**options, **own).regress(cov_type=errors)
    if rated:
        return
    if analysis.options.get("cluster") == "identity":
        own = {"attributes": list(table.index), "typicality": table["typicality"]}
        yield "any photo", by_person(analysis).measured(**options, **own).regress(cov_type=errors)
    for centroid in ("pooled", "balanced"):
        formula = f"floor_gap_{centroid} ~ typicality + similarity_gap"
        yield f"floor, {centroid}", result.regress(formula, cov_type=errors)
        yield f"effects, {centroid}", result.mediate(centroid, cov_type=errors)
    yield "stacked", result.stacked(cov_type=stacked)
    yield "erased", result.erased(cov_type=errors)
    yield "tradeoff", result.tradeoff(cov_type=stacked)


def estimated(analysis, settings):
    """The result, its models by name, and all their estimates in one table."""
    result = analysis.measured(**SETTINGS[settings][0])
    fitted = dict(fits(analysis, result, settings))
    tables = {name: fit.tidy().drop(columns="statistic") for name, fit in fitted.items()}
    for name, fit in fitted.items():
        if isinstance(fit, gapdecomp.Regression):
            count = fit.table["attribute"].nunique()
            tables[name] = tables[name].assign(attributes=count, adjusted_r2=fit.rsquared_adj)
    table = stack(tables, "equation").astype({"attributes": "Int64"})
    table.insert(0, "settings", settings)
    table.insert(0, "model", model_name(analysis.vectors.model))
    return result, fitted, table.assign(n=result.nobs)


def recall_gaps(analysis, result):
    """The mediation, with each attribute's zero-shot recall gap in place of its floor gap."""
    table, rows, options = result.table, analysis.table, analysis.options
    plain = "a photo of a person"
    pairs = {one: (f"{plain}, {one.replace('_', ' ').lower()}", plain) for one in table.attribute}
    vectors = analysis.vectors
    scores = embed.contrast(vectors, pairs, scale="cosine", encoder=encoder(vectors.model))
    scores = scores.loc[rows["id"]].set_axis(rows.index)
    has = rows[list(pairs)] == 1
    # Prompts score on different scales, so each is cut where it predicts the true prevalence.
    found = scores >= scores.apply(lambda own: own.quantile(1 - has[own.name].mean()))
    recall = found.astype(float).where(has).groupby(rows[options["group"]], observed=True).mean()
    gaps = recall.loc[options["focal"]] - recall.loc[options["reference"]]
    table = pd.DataFrame(table).assign(recall_gap=gaps.to_numpy())
    formula = "recall_gap ~ typicality"
    return gapdecomp.mediate(formula, table, mediator="similarity_gap", interaction=False).tidy()


class WithinAttributes(Study):
    """Shuffles each attribute's people afresh. That keeps the cells' sizes, and so shows the bias
    of in-sample floors. It breaks up the shared people, so it is no test of two-way errors."""

    def shuffled(self, rng, typicality):
        labels = self.labels.copy()
        for row in labels:
            has = row >= 0
            people, slots = np.unique(2 * self.images.units[has] + row[has], return_inverse=True)
            row[has] = rng.permutation(people % 2)[slots]
        return replace(self, labels=labels, typicality=typicality)


def placebos(analysis, result, shuffles):
    def within(one):
        return replace(one, _study=WithinAttributes(**one._study.__getstate__()))

    in_sample = analysis.measured(floors="in_sample")
    runs = {
        ("Between people", "paper"): (in_sample, "nonrobust"),
        ("Between people", "defaults"): (result, "two_way"),
        ("Within attributes", "paper"): (within(in_sample), "nonrobust"),
        ("Within attributes", "defaults"): (within(result), "HC3"),
    }
    return pd.concat(
        one.placebo(shuffles, cov_type=errors, progress=True)
        .tidy()[["term", "rejection_rate"]]
        .assign(shuffled=how, settings=settings, shuffles=shuffles)
        for (how, settings), (one, errors) in runs.items()
    )


def checks(analysis, result, shuffles):
    """What the paper does not do, by the name of its table."""
    floors = result.prototypes()
    floors["lower_floor"] = floors[["floor_focal", "floor_reference"]].min(axis=1)
    floors["absolute_gap"] = floors["floor_gap"].abs()
    by_size = floors.groupby("k", as_index=False)[["lower_floor", "absolute_gap"]].mean()
    found = {"recall": recall_gaps(analysis, result), "prototypes": by_size}
    found = {name: own.assign(attributes=len(result.table)) for name, own in found.items()}
    if analysis.options["group"] == "gender":
        found["placebo"] = placebos(analysis, result, shuffles)
    return found


def study(number, builders, arguments):
    """One analysis under every model and both settings. What it returns holds no vectors."""
    tables, drawn, checked = [], {}, {}
    for build in builders:
        gc.collect()  # so that the last analysis's vectors are gone before this one's come
        analysis = build()
        model = model_name(analysis.vectors.model)
        for settings in SETTINGS:
            say(f"Table S{number}: {analysis.name}, {model}, {settings}")
            result, fitted, table = estimated(analysis, settings)
            if not tables:
                about = (analysis.name, analysis.data, str(result.focal), str(result.reference))
                attributes = result.table
            if settings == "paper":
                drawn[model] = {key: fitted.get(key) for key in ("slope", "tradeoff")}
            elif len(tables) == 1 and number in (10, 11) and not arguments.no_checks:
                checked = checks(analysis, result, arguments.shuffles)
            tables.append(table)
        del analysis, result, fitted
        encoder.cache_clear()
    return layout.Findings(*about, pd.concat(tables, ignore_index=True), attributes, drawn, checked)


def main():
    options = parser(__doc__)
    options.add_argument("--no-checks", action="store_true", help="only what the paper does")
    options.add_argument("--shuffles", type=int, default=200, help="of each placebo")
    arguments = options.parse_args()
    plan = analyses.plan(Workspace.from_arguments(arguments))
    found = {number: study(number, own, arguments) for number, own in plan.items()}
    page = Page(arguments.out / "dispersion", "Dispersion: the paper's claims on these data")
    layout.write(page, found)


if __name__ == "__main__":
    run_script(main)
