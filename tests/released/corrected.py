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
JACKKNIFE = "Clustered errors leave out each cluster in turn, and count clusters effectively."
INVERTED = "A bootstrap p-value is the level at which the interval reaches zero."
RATES = "A rate's interval stays in range, and a rate is not tested against zero."
KINDS = "Kinds of the class are settings."
PLANNED = "A class with no outcome has a detectable selection too."
FISHER = "The recall gap has Fisher's test."
LIMITS = ("conf_low", "conf_high")
ERRORS = ("std_error", "statistic", *LIMITS)
DETECTABLE = ("detectable", "detectable_adjusted")
P_VALUES = ("p_value", "p_adjusted")
VIEWS = ["interventions", "by_group", "among_treated"]
COMPARED = ["compare_training", "continued/compare_training"]
CLUSTERED = [
    "decompose_clustered",
    "decompose_full",
    "mediate_clustered",
    "mediate_clustered_bootstrap",
    "audit_clustered",
]
DRAWN = [
    "decompose_bootstrap",
    "audit_bootstrap",
    "dispersion_mediate_images",
    "continued/dispersion_mediate",
    "continued/dispersion_mediate_images",
    "continued/erased",
]

# By released name or command, the uses that changed on purpose, as ``surface`` words them.
CHANGED_USES = {
    "decompose": ["--subtypes is gone"],
    "gapdecomp.decompose": ["subtypes is gone"],
    "gapdecomp.Decomposition": ["by_subtype is gone"],
    "gapdecomp.Dispersion": [
        "erased: resample no longer defaults to 'attributes'",
        "mediate: cov_type no longer defaults to 'HC3'",
        "mediate: resample no longer defaults to 'attributes'",
        "placebo: cov_type no longer defaults to 'HC3'",
        "regress: cov_type no longer defaults to 'HC3'",
    ],
}

CORRECTED: list[Correction] = [
    *each(CLUSTERED, ["tidy", "tidy_90"], JACKKNIFE, columns=ERRORS),
    *each(
        [*CLUSTERED[:2], "audit_clustered"], ["tidy", "tidy_90"], JACKKNIFE, columns=("p_value",)
    ),
    *each(CLUSTERED, ["conf_int", "cov_params"], JACKKNIFE),
    *each(CLUSTERED[:2], VIEWS, JACKKNIFE, columns=("p_value", *LIMITS)),
    *each(["decompose_clustered"], VIEWS, JACKKNIFE, columns=ERRORS),
    Correction("decompose_full", "by_group", JACKKNIFE, columns=ERRORS),
    *each(CLUSTERED[2:4], ["steps", "steps_hc3", "sobel", "sobel_tests"], ONE_CORRECTION),
    Correction("stored/mediate_clustered", "steps_hc3", ONE_CORRECTION),
    *each(["audit_clustered"], ["tests", "verdicts"], JACKKNIFE),
    *each(DRAWN, ["tidy", "tidy_90"], INVERTED, columns=("p_value",)),
    *each(["decompose_bootstrap"], VIEWS, INVERTED, columns=("p_value",)),
    *each(
        ["stored/decompose_full"],
        ["by_subtype"],
        RATES,
        terms=("share", "recall"),
    ),
    *each(
        ["decompose_full", "stored/decompose_full"],
        ["to_json"],
        KINDS,
        columns=("tables: By subtype",),
    ),
    *each(["screen", "screen_counts"], ["tidy", "tidy_90"], PLANNED, terms=("selection",)),
    *each(["screen", "screen_counts"], ["table"], PLANNED, columns=("detectable_selection",)),
    *each(["screen"], ["tidy", "tidy_90"], FISHER, terms=("recall_gap",), columns=P_VALUES),
    *each(["screen"], ["tidy", "tidy_90"], FISHER, terms=("recall_gap",), columns=DETECTABLE),
    Correction("screen", "table", FISHER, columns=("detectable_recall_gap",)),
    *each(COMPARED, ["tidy", "tidy_90", "differences"], AS_DECOMPOSE, terms=COMPONENTS),
    *each(COMPARED, ["tidy", "tidy_90", "differences", "overview"], RATES, columns=LIMITS),
    *each(COMPARED, ["tidy", "tidy_90"], RATES, columns=("statistic", "p_value")),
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
