"""``dispersion`` and its methods, ``decompose_recall`` and ``mediate``."""

import functools

import gapdecomp
from tests.golden import data


@functools.cache
def dispersion(**options):
    attributes = [*data.ATTRIBUTES, "rare"]
    return gapdecomp.dispersion(*data.faces(), group="gender", attributes=attributes, **options)


def people():
    return dispersion(cluster="person")


def recall(attributes=data.ATTRIBUTES, **options):
    scores = {name: f"score_{name}" for name in attributes}
    faces = data.faces()[1]
    return gapdecomp.decompose_recall(faces, group="gender", scores=scores, bootstrap=40, **options)


def mediate(formula="score ~ light", mediator="focus", bootstrap=0, **options):
    photos = data.photos()
    return gapdecomp.mediate(formula, photos, mediator=mediator, bootstrap=bootstrap, **options)


def natural(**options):
    return mediate(
        "correct ~ gender", "cooking", covariates="outdoors", interaction=True, **options
    )


CASES = {
    "dispersion": dispersion,
    "dispersion_clusters": people,
    "dispersion_median": lambda: dispersion(statistic="median", quantile=0.2),
    "dispersion_in_sample": lambda: dispersion(floors="in_sample", reference="male"),
    "regress": lambda: people().regress("floor_gap_pooled ~ similarity_gap"),
    "regress_hc3": lambda: people().regress(cov_type="HC3"),
    "stacked": lambda: people().stacked(),
    "stacked_by_attribute": lambda: people().stacked(cov_type="cluster"),
    "tradeoff": lambda: people().tradeoff(),
    "paths": lambda: people().mediate(bootstrap=20),
    "paths_over_images": lambda: people().mediate("balanced", bootstrap=20, resample="images"),
    "paths_hc3": lambda: people().mediate(bootstrap=20, cov_type="HC3"),
    "erased": lambda: people().erased(bootstrap=20),
    "placebo": lambda: people().placebo(shuffles=5),
    "prototypes": lambda: people().prototypes(k=[1, 2]),
    "recall": recall,
    "recall_threshold_clusters": lambda: recall(["a3"], threshold=0.5, cluster="person"),
    "mediate": mediate,
    "mediate_bootstrap": lambda: mediate(covariates="place", bootstrap=20),
    "mediate_bca": lambda: mediate(bootstrap=40, interval="bca"),
    "mediate_two": lambda: mediate("score ~ gender", ["focus", "outdoors"], covariates="light"),
    "mediate_weights": lambda: mediate(weights="weight"),
    "mediate_hc3": lambda: mediate(cov_type="HC3"),
    "mediate_clusters": lambda: mediate(cluster="person"),
    "mediate_clusters_bootstrap": lambda: mediate(cluster="person", bootstrap=20),
    "mediate_large_factor": lambda: gapdecomp.mediate(
        "score ~ light", data.photos_at_sites(), mediator="focus", covariates="site", bootstrap=0
    ),
    "natural": natural,
    "natural_logit": lambda: natural(link="logit"),
    # Its total is far from zero, or the ratio's limits would magnify the processor's rounding.
    "natural_logit_bootstrap": lambda: mediate("correct ~ cooking", "outdoors", 20, link="logit"),
    "natural_weights_clusters": lambda: natural(weights="weight", cluster="person"),
    "natural_two_values": lambda: mediate(interaction=True, x_values=(-1, 1)),
}
