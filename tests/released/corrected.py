"""The released values that a later release corrected on purpose."""

from typing import NamedTuple


class Correction(NamedTuple):
    """Cells of one view that now differ from the release. All its other cells must still agree.

    ``case`` and ``view`` are the two parts of the failing test's id. A case is ``NAME`` for a call
    made today, ``stored/NAME`` for the released file, and ``continued/NAME`` for a call made today
    on a released pickle. Each needs its own entry, since a pickle may keep its old numbers.

    ``terms`` are row labels (or column labels, as in ``draws`` and ``cov_params``), and ``columns``
    are column labels; left empty, each means all. The entry fails unless something differs, in
    every term and every column that it names.
    """

    case: str
    view: str
    reason: str
    terms: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()


def each(cases, views, reason, **scope):
    return [Correction(case, view, reason, **scope) for case in cases for view in views]


ONE_CORRECTION = "Every clustered error has the same correction and degrees of freedom."
AS_DECOMPOSE = "Each classifier is decomposed as decompose does it, with its folds and its bounds."
COMPONENTS = ("baseline", "prevalence", "effect", "selection")
SHARED_PEOPLE = "Dispersion's errors allow for the people whom attributes share."
PEOPLE_SHUFFLED = "The placebo shuffles people once for all attributes, and has two-way tests."
INFERENCE = ("std_error", "statistic", "p_value", "conf_low", "conf_high")
ACROSS = ["dispersion", "dispersion_clustered", "regress", "stacked", "tradeoff"]

# By released name, the defaults that changed on purpose, as ``surface.broken`` words them.
CHANGED_DEFAULTS = {
    "gapdecomp.Dispersion": [
        "erased: resample no longer defaults to 'attributes'",
        "mediate: cov_type no longer defaults to 'HC3'",
        "mediate: resample no longer defaults to 'attributes'",
        "placebo: cov_type no longer defaults to 'HC3'",
        "regress: cov_type no longer defaults to 'HC3'",
    ],
}

CORRECTED: list[Correction] = [
    *each(
        ["mediate_clustered", "mediate_clustered_bootstrap"],
        ["steps", "steps_hc3", "sobel", "sobel_tests"],
        ONE_CORRECTION,
    ),
    Correction("stored/mediate_clustered", "steps_hc3", ONE_CORRECTION),
    *each(
        ["audit_clustered"],
        ["tidy", "tidy_90", "conf_int", "cov_params"],
        ONE_CORRECTION,
        terms=("adjusted_difference",),
    ),
    *each(["audit_clustered"], ["tests", "verdicts"], ONE_CORRECTION),
    *each(
        ["compare_training", "continued/compare_training"],
        ["tidy", "tidy_90", "differences"],
        AS_DECOMPOSE,
        terms=COMPONENTS,
    ),
    *each([*ACROSS, "dispersion_mediate"], ["tidy", "tidy_90"], SHARED_PEOPLE, columns=INFERENCE),
    *each([*ACROSS, "dispersion_mediate"], ["conf_int", "cov_params"], SHARED_PEOPLE),
    *each(["dispersion_mediate", "erased"], ["draws"], SHARED_PEOPLE),
    *each(["erased"], ["tidy", "tidy_90"], SHARED_PEOPLE, columns=INFERENCE[2:]),
    Correction("erased", "conf_int", SHARED_PEOPLE),
    *each(
        ["dispersion_mediate", "dispersion_mediate_images"],
        ["steps", "sobel_tests"],
        SHARED_PEOPLE,
        columns=INFERENCE,
    ),
    *each(["dispersion_mediate", "dispersion_mediate_images"], ["sobel"], SHARED_PEOPLE),
    Correction("placebo", "draws", PEOPLE_SHUFFLED),
    *each(
        ["placebo"],
        ["tidy", "tidy_90"],
        PEOPLE_SHUFFLED,
        columns=("placebo_mean", "placebo_low", "placebo_high", "p_value", "rejection_rate"),
    ),
]
