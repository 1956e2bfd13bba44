"""Tables S15 to S22 and Figures 4 and 5: mediation under the pooled and the balanced centroid."""

from common import DEFAULT_ERRORS, PAPER_ERRORS, stack
from slopes import rows

DRAWN = ["direct", "indirect", "total"]
EFFECTS = [*DRAWN, "proportion_mediated"]


def _effects(result, centroid, errors):
    return result.mediate(centroid, cov_type=errors.single).tidy().query("term in @EFFECTS")


def _floor_model(result, centroid, errors):
    return rows(
        result.regress(f"floor_gap_{centroid} ~ typicality + similarity_gap", errors.single)
    )


def pooled(result, errors):
    models = {
        "similarity gap": rows(result.regress(cov_type=errors.single)),
        "floor gap, pooled": _floor_model(result, "pooled", errors),
    }
    return stack(
        models | {"effects, pooled": _effects(result, "pooled", errors)}, "model"
    ).convert_dtypes(convert_floating=False)


def balanced(result, errors):
    models = {
        "floor gap, balanced": _floor_model(result, "balanced", errors),
        "effects, balanced": _effects(result, "balanced", errors),
        "stacked": rows(result.stacked(cov_type=errors.stacked)),
        "shares erased": result.erased(cov_type=errors.single).tidy(),
    }
    return stack(models, "model").convert_dtypes(convert_floating=False)


def _compared(result):
    def draw(ax):
        for shift, centroid in ((-0.12, "pooled"), (0.12, "balanced")):
            table = _effects(result, centroid, PAPER_ERRORS).query("term in @DRAWN")
            lines = [line + shift for line in range(len(DRAWN))]
            (points,) = ax.plot(table["estimate"], lines, "o", label=f"{centroid} centroid")
            ax.hlines(lines, table["conf_low"], table["conf_high"], color=points.get_color())
        ax.axvline(0, color="0.4", linewidth=0.8)
        ax.set(
            yticks=range(len(DRAWN)),
            yticklabels=DRAWN,
            ylim=(2.5, -0.5),
            xlabel="effect of typicality on the floor gap, with 95% interval",
        )
        ax.spines[["top", "right"]].set_visible(False)
        ax.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=2)

    return draw


def run(space, four):
    for first, build, title in (
        (15, pooled, "Mediation, pooled centroid."),
        (19, balanced, "Mediation, balanced centroid."),
    ):
        for number, analysis in enumerate(four, start=first):
            note = (
                f"{title} Effects and shares: percentile intervals from 1,000 draws, of attributes "
                "under the paper's settings and from the two-way errors by default. A proportion "
                "is unstable where the interval of its total includes zero. A ratio has no "
                "standard error where its denominator changes sign between draws."
            )
            space.tables(
                number,
                build(analysis.paper, PAPER_ERRORS),
                build(analysis.default, DEFAULT_ERRORS),
                analysis.source,
                note,
            )
    diagrams = [(a.paper.mediate(cov_type=PAPER_ERRORS.single).plot, a.source) for a in four]
    space.figure("figure_4", diagrams)
    space.figure("figure_5", [(_compared(a.paper), a.source) for a in four])
