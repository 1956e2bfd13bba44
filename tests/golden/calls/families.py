"""Several groups, sensitivity, comparisons, tables and screens."""

import functools

import gapdecomp
from tests.golden import data


@functools.cache
def decompose(outcome="correct", of="cooking", rows=500, **options):
    photos = data.more_photos().head(rows)
    options.setdefault("covariates", "light + outdoors")
    return gapdecomp.decompose(f"{outcome} ~ {of} | gender", photos, **options)


@functools.cache
def groups(formula="correct ~ cooking | place", **options):
    return gapdecomp.decompose_groups(formula, data.more_photos(900), **options)


def compare(**options):
    return gapdecomp.compare(
        {"before": decompose(**options), "after": decompose("fixed", **options)}
    )


def screen(group="gender", **options):
    classes = ["cooking", "outdoors", "juggling"]
    return gapdecomp.screen(data.photos(900), classes=classes, group=group, **options)


CASES = {
    "groups": groups,
    "groups_annotations": lambda: groups(covariates="light"),
    "groups_pointwise": lambda: groups(covariates="light").tidy(simultaneous=False),
    "groups_one": lambda: groups(covariates="light")["farm"],
    "groups_crossed": lambda: groups(
        "correct ~ cooking | gender * outdoors", reference=("female", 1)
    ),
    "groups_settings": lambda: groups(settings="focus", reference="park"),
    "groups_weights_clusters": lambda: groups(
        covariates="light", weights="weight", cluster="person"
    ),
    "groups_bootstrap": lambda: groups(bootstrap=20),
    "groups_classes": lambda: groups("correct ~ activity | place"),
    "groups_sensitivity": lambda: groups(covariates="light").sensitivity(),
    "sensitivity": lambda: decompose().sensitivity(),
    "sensitivity_benchmarks": lambda: decompose().sensitivity(
        cf_y=0.05, cf_d=0.02, rho=0.5, benchmark=["outdoors", "light"]
    ),
    "sensitivity_weights_clusters": lambda: decompose(
        weights="weight", cluster="person"
    ).sensitivity(),
    "sensitivity_settings": lambda: decompose(settings="focus").sensitivity(),
    "sensitivity_classes": lambda: decompose(of="activity").sensitivity(),
    "compare": compare,
    "compare_settings": lambda: compare(settings="focus"),
    "compare_weights_clusters": lambda: compare(weights="weight", cluster="person"),
    "compare_classes": lambda: compare(of="activity"),
    "compare_three_on_other_rows": lambda: gapdecomp.compare(
        {"a": decompose(), "b": decompose("fixed", rows=400), "c": decompose(covariates=None)}
    ),
    "table": lambda: gapdecomp.table(
        {"Before": decompose(), "After": decompose("fixed"), "Change": compare()},
        stars=True,
        labels={"total": "Accuracy gap"},
    ),
    "screen_counts": screen,
    "screen": lambda: screen(outcomes="correct", covariates="light"),
    "screen_settings_clusters": lambda: screen(
        outcomes="correct", settings="focus", cluster="person", power=0.9
    ),
    "screen_groups": lambda: screen("place", outcomes="correct", min_cell=20, adjust="bh"),
}
