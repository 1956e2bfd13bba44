"""Tables S15 to S22 and Figures 4 and 5: mediation under the pooled and the balanced centroid."""

from common import DEFAULT_ERRORS, PAPER_ERRORS, stack
from matplotlib import pyplot
from slopes import rows

DRAWN = ["direct", "indirect", "total"]
EFFECTS = [*DRAWN, "proportion_mediated"]
SETTINGS = {
    "paper": "Hollow, the paper's settings: median similarity, in-sample floors, attributes "
    "resampled as if independent (can be too narrow)",
    "default": "Filled, the package's defaults: mean similarity, held-out floors, two-way errors "
    "that allow for shared people or images",
}
COLOURS = {"direct": "#0072B2", "indirect": "#D55E00"}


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


def _compared(effects):
    def draw(ax):
        for shift, centroid in ((-0.12, "pooled"), (0.12, "balanced")):
            table = effects["paper", centroid].query("term in @DRAWN")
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


def tables(space, number, analysis):
    """Write the tables that follow from table ``number``; return the effects for the figures."""
    effects = {}
    for later, build, centroid in ((5, pooled, "pooled"), (9, balanced, "balanced")):
        note = (
            f"Mediation, {centroid} centroid. Effects and shares: percentile intervals from 1,000 "
            "draws, of attributes under the paper's settings and from the two-way errors by "
            "default. A proportion is unstable where the interval of its total includes zero. A "
            "ratio has no standard error where its denominator changes sign between draws."
        )
        paper = build(analysis.paper, PAPER_ERRORS)
        default = build(analysis.default, DEFAULT_ERRORS)
        space.tables(number + later, paper, default, analysis.source, note)
        for settings, table in (("paper", paper), ("default", default)):
            effects[settings, centroid] = table[table["model"] == f"effects, {centroid}"]
    return effects


def on_one_axis(four):
    """Figure 4: each analysis's direct and indirect effect, under both settings."""
    figure, ax = pyplot.subplots(figsize=(12, 7), layout="constrained")
    for line, one in enumerate(four):
        if line % 2 == 0:
            ax.axhspan(line - 0.5, line + 0.5, color="0.95", linewidth=0)
        for term, shift in (("direct", -0.21), ("indirect", 0.21)):
            for settings, nudge in (("paper", -0.08), ("default", 0.08)):
                row = one.effects[settings, "pooled"].set_index("term").loc[term]
                height = line + shift + nudge
                colour = COLOURS[term]
                ax.hlines(height, row["conf_low"], row["conf_high"], color=colour)
                face = "white" if settings == "paper" else colour
                ax.plot(row["estimate"], height, "o", color=colour, markerfacecolor=face)
            beside = ax.get_yaxis_transform()
            ax.text(1.01, line + shift, term, color=colour, va="center", transform=beside)
    ax.axvline(0, color="0.4", linewidth=0.8)
    labels = [one.source.replace("; ", "\n").replace("), ", "),\n") for one in four]
    ax.set_yticks(range(len(four)), labels, fontsize=9, parse_math=False)
    ax.tick_params(axis="y", length=0)
    ax.set(
        ylim=(len(four) - 0.5, -0.5),
        xlabel="Change in the floor gap (cosine) per unit of typicality\n"
        "Pooled centroid; 95% percentile intervals from 1,000 draws",
    )
    ax.spines[["top", "right", "left"]].set_visible(False)
    figure.suptitle("Typicality and the floor gap: direct, and indirect through the similarity gap")
    keys = [
        pyplot.Line2D([], [], marker="o", color="0.3", markerfacecolor=face)
        for face in ("white", "0.3")
    ]
    figure.legend(keys, SETTINGS.values(), loc="outside lower center", frameon=False)
    return figure


def figures(space, four):
    space.save("figure_4", on_one_axis(four))
    space.figure("figure_5", [(_compared(one.effects), one.source) for one in four])
