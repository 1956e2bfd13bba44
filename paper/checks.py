"""What the paper does not do: a placebo, several prototypes, and real zero-shot recall gaps."""

from dataclasses import replace

import pandas as pd
from common import say, stack
from tqdm import tqdm

import gapdecomp
from gapdecomp.geometry.placebo import permutation_p
from gapdecomp.geometry.study import Study, permuted


class WithinAttributes(Study):
    """Shuffles each attribute afresh. That keeps the cells' sizes, and so shows the bias of
    in-sample floors. It breaks up the shared people, so it is no test of the errors."""

    def shuffled(self, rng, typicality):
        labels = self.labels.copy()
        for row in labels:
            has = row >= 0
            row[has] = permuted(self.group[has], self.images.units[has], rng)
        return replace(self, labels=labels, typicality=typicality)


def between(result, **options):
    return result.placebo(**options).tidy()


def within(result, **options):
    shuffled = replace(result, _study=WithinAttributes(**vars(result._study))).placebo(**options)
    table = shuffled.tidy()
    ranked = permutation_p(table["estimate"].to_numpy(), shuffled.draws.to_numpy())
    return table.assign(p_value=ranked)


def placebo(space, analysis, shuffles, jobs):
    default = analysis.default
    in_sample = analysis.measured(floors="in_sample")
    runs = {
        "defaults": (default, between, "two_way"),
        "HC3 errors": (default, between, "HC3"),
        "HC3 errors, shuffled within attributes": (default, within, "HC3"),
        "in-sample floors, classical errors, shuffled within attributes": (
            in_sample,
            within,
            "nonrobust",
        ),
    }
    tables = {}
    for name, (result, shuffle, cov_type) in runs.items():
        say(f"Placebo: {name}")
        options = {"shuffles": shuffles, "n_jobs": jobs, "cov_type": cov_type, "progress": True}
        tables[name] = shuffle(result, **options)
    space.table(
        "placebo",
        stack(tables, "settings"),
        analysis.source,
        f"{shuffles:,} shuffles of the groups, between people unless stated; mean similarity.",
    )


def prototypes(space, analysis):
    sizes = tqdm([1, 2, 4], desc="numbers of prototypes")
    floors = pd.concat([analysis.default.prototypes(k) for k in sizes])
    floors["lower_floor"] = floors[["floor_focal", "floor_reference"]].min(axis=1)
    table = (
        floors.assign(absolute_gap=floors["floor_gap"].abs())
        .groupby("k")[["lower_floor", "absolute_gap"]]
        .mean()
    )
    space.table(
        "prototypes",
        table.reset_index(),
        analysis.source,
        "Held-out floors with k prototypes, averaged over attributes.",
    )


def recall_gaps(space, analysis):
    """Mediation with each attribute's real zero-shot recall gap in place of the floor gap."""
    table = analysis.default.table.set_index("attribute")
    options = analysis.options
    plain = "a photo of a person"
    pairs = {name: (f"{plain}, {name.replace('_', ' ').lower()}", plain) for name in table.index}
    scores = gapdecomp.embed.contrast(
        analysis.vectors, pairs, scale="cosine", encoder=space.encoder
    )
    scores = scores.loc[analysis.table["id"]].set_axis(analysis.table.index)
    for name in table.index:
        has = analysis.table[name] == 1
        # Prompts score on different scales, so each is cut where it predicts the true prevalence.
        found = scores[name] >= scores[name].quantile(1 - has.mean())
        recall = found[has].groupby(analysis.table[options["group"]], observed=True).mean()
        table.loc[name, "recall_gap"] = recall[options["focal"]] - recall[options["reference"]]
    return gapdecomp.mediate(
        "recall_gap ~ typicality",
        pd.DataFrame(table),
        mediator="similarity_gap",
        interaction=False,
        cov_type="nonrobust",
    ).tidy()


def recall_gaps_if_possible(space, analysis):
    """Ready vectors need no model, but their prompts do."""
    say("Zero-shot recall gaps")
    try:
        return recall_gaps(space, analysis)
    except (gapdecomp.errors.MissingExtraError, gapdecomp.errors.ModelError) as error:
        say(f"Skipped the zero-shot recall gaps. {error}")
        return None


def recall_table(space, tables):
    space.table(
        "recall_mediation",
        stack(tables, "analysis"),
        space.model,
        "Zero-shot recall gap on typicality, through the similarity gap.",
    )
