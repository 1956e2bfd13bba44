"""The selection study's page. Every number, and every list that it names, comes from the tables."""

import textwrap

import selection_figure
import selection_plan as plan

PEOPLE = {"man": "men", "woman": "women"}
QUESTION = """\
**The hypothesis.** A class fills a smaller share of one gender's images. That gender, the *rarer*,
has it in settings where models miss it more: men grill, women cook indoors, and grilling is missed.
We ask how often six captioners use the class's word (their *recall*), for ten lists of COCO images.
Gaps are the rarer gender minus the other, in percentage points. Two measures, not to be added, say
how much of a gap is due to settings. *Composition* compares the objects in the two genders' images
of the class. *Selection* compares each gender's images of the class with all its images. The
hypothesis predicts that both are negative.
"""
LIMITS = """\
The [plan](../../selection_plan.py) was committed before any predicted caption was read. Known
beforehand were `baseline_ft`'s recall and false alarms for kitchens, and two estimates of its
selection. Gender is binary and was derived from captions, not from the people shown. Word lists and
groupings of objects are model-written. A kitchen is not cooking, and COCO labels no grills.
Selection assumes that the covariates precede the class, which no photograph can show. The primary
covariates leave out scenes in which the class is rare, such as sport for kitchens, so a fit without
a warning may still lack overlap. The captioners are held fixed: nothing here tests retraining.

Data: COCO (Lin et al. 2014), with labels from Wang et al. 2019; lists and captioners from Hendricks
et al. 2018, through princetonvisualai/directional-bias-amp; imSitu (Yatskar et al. 2016), through
Wang et al. 2019. `paper/selection.py` writes this page and the tables beside it; `warnings.csv` has
the warnings in full.
"""


def _points(value, digits=1):
    return f"{100 * value:+z.{digits}f}"


def _value(row, digits=1):
    estimate, low, high = (_points(row[c], digits) for c in ("estimate", "conf_low", "conf_high"))
    return f"{estimate} [{low}, {high}]"


def _listed(names):
    *first, last = list(names) or ["no list"]
    return f"{', '.join(first)} and {last}" if first else last


def _average(table, term=None):
    rows = table[table["captioner"] == plan.AVERAGE]
    return (rows if term is None else rows[rows["term"] == term]).set_index("list")


def _negative(rows):
    return rows.index[(rows["p_adjusted"] < plan.ALPHA) & (rows["estimate"] < 0)]


def _tested(tables):
    return list(tables["design"].query("tested")["list"])


def _headline(tables):
    verdicts = _average(tables["verdicts"])["verdict"]
    rates = _average(tables["rates"]).loc[plan.MAIN_LIST].set_index("group")["estimate"]
    others = verdicts.drop(plan.MAIN_LIST)
    rest = "; ".join(
        f"*{verdict}* for {_listed(others.index[others == verdict])}" for verdict in others.unique()
    )
    return (
        f"**For kitchens, the main test, the hypothesis is {verdicts[plan.MAIN_LIST]}.** The "
        f"captioners name {rates['man']:.0%} of men's kitchens and {rates['woman']:.0%} of "
        f"women's. For the other lists the result is {rest}."
    )


def _table(tables):
    verdicts = _average(tables["verdicts"])
    lines = [
        "| List | Rarer gender | Images (share) | Recall gap | Composition | Selection | Result |",
        "|---|---|---|---|---|---|---|",
    ]
    for entry in tables["design"].itertuples():
        sizes = (
            f"{entry.n_focal} ({entry.prevalence_focal:.1%}) against "
            f"{entry.n_reference} ({entry.prevalence_reference:.1%})"
        )
        cells = [entry.list, PEOPLE[entry.focal], sizes]
        for term in ("recall: total", *plan.PRIMARY):
            row = _average(tables["estimates"], term).loc[entry.list]
            cells.append(f"**{_value(row)}**" if row["p_adjusted"] < plan.ALPHA else _value(row))
        found = verdicts.loc[entry.list]
        cells.append(found["verdict"])
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _key():
    return (
        "Values average the captioners. Brackets hold unadjusted 95% intervals; bold values pass "
        "Holm's adjustment. *Supported* needs both measures to pass, and selection to stay "
        "negative under other covariates; *partly supported* needs one to pass. *Not shown* does "
        f"not mean absent: read the interval. A list with under {plan.MIN_CELL} images of a gender "
        "is *too thin*, and is not tested."
    )


def _gaps(tables):
    estimates = tables["estimates"]
    gaps = _average(estimates, "recall: total")
    thin = gaps.drop(_tested(tables))
    single = tables["verdicts"].query(f"captioner != '{plan.AVERAGE}' and verdict != 'too thin'")
    rest = single[single["verdict"] != "not shown"].groupby(["verdict", "list"]).size()
    counts = [f"{n} *{verdict}* ({name})" for (verdict, name), n in rest.items()]
    counts.append(f"{(single['verdict'] == 'not shown').sum()} *not shown*")
    return (
        "**Who is missed.** Estimated recall is lower for the rarer gender in "
        f"{(gaps['estimate'] < 0).sum()} of {len(gaps)} lists: significantly for "
        f"{_listed(_negative(gaps))}, and by up to {-100 * thin['estimate'].min():.0f} points in "
        "the untested ones. A gap against it remains within the measured settings for "
        f"{_listed(_negative(_average(estimates, 'setting: within')))}, as an imbalance learned in "
        "training or an unmeasured setting would produce. Taking captioners singly, the "
        f"{len(single)} results are {_listed(counts)}."
    )


def _prevalence(tables):
    tested = _tested(tables)
    larger = _average(tables["verdicts"]).loc[tested, "larger"]
    prevalence = _average(tables["estimates"], "accuracy: prevalence").loc[plan.MAIN_LIST]
    selection = _average(tables["estimates"], "accuracy: selection")
    alarms = _average(tables["false_alarms"], "accuracy: selection")
    passing = [
        f"{name} ({_points(alarms.loc[name, 'estimate'], 2)}, adjusted p = "
        f"{alarms.loc[name, 'p_adjusted']:.3g})"
        for name in _negative(alarms)
    ]
    return (
        "**Prevalence against selection.** In the gap over all images, prevalence is the larger "
        f"in {(larger == 'prevalence').sum()} of the {len(tested)} tested lists, and selection in "
        f"{(larger == 'selection').sum()}. For kitchens they are {_value(prevalence, 2)} and "
        f"{_value(selection.loc[plan.MAIN_LIST], 2)}. Prevalence here is arithmetic, not training: "
        "the rarer gender has less of the class to miss. After adjustment, this secondary measure "
        f"of selection is significantly negative for {_listed(_negative(selection))}; with false "
        f"alarms counted too, for {_listed(passing)}."
    )


def _robustness(tables):
    tested = _average(tables["verdicts"]).loc[_tested(tables)]
    main = tested.loc[plan.MAIN_LIST]
    flips = (tested["selection_min"] < 0) & (tested["selection_max"] > 0)
    strength = _average(tables["sensitivity"], "selection")["robustness_value"][plan.MAIN_LIST]
    measured = _average(tables["benchmarks"]).loc[[plan.MAIN_LIST]]
    enough = measured.query("lower < 0 < upper")["covariate"]
    changed = tested.index[tested["verdict"] != tested["verdict_wider_words"]]
    return (
        f"**How firm is selection?** Over {main['sets']} reasonable sets of covariates, of which "
        f"{main['sets_warned']} draw warnings, it runs from {_points(main['selection_min'])} to "
        f"{_points(main['selection_max'])} for kitchens. Its sign changes in {flips.sum()} of the "
        f"{len(tested)} tested lists. An unmeasured setting tied to {strength:.0%} "
        "of the remaining variation in both kitchens and misses could erase the secondary "
        f"measure; {len(enough)} of the {len(measured)} covariates would be strong enough. "
        f"Counting related words too changes the result for {_listed(changed)}."
    )


def _afterwards(tables):
    sets = _average(tables["covariates"], "recall: selection").loc[plan.MAIN_LIST]
    quiet = sets.loc[sets["warnings"] == "", "estimate"]
    placebo = tables["placebo"].set_index("list")
    primary = placebo[placebo["term"].isin(plan.PRIMARY)]["rejected"]
    secondary = placebo[placebo["term"] == "accuracy: selection"]["rejected"]
    return (
        "**Added after seeing the results.** Over the sets that draw no warning, selection for "
        f"kitchens runs from {_points(quiet.min())} to {_points(quiet.max())}. "
        f"With gender shuffled {plan.SHUFFLES} times, keeping "
        f"each gender's prevalence, the primary 5% tests reject {primary.min():.0%} to "
        f"{primary.max():.0%} of the time. The secondary measure, which also grows with "
        f"prevalence, rejects {secondary[plan.MAIN_LIST]:.1%} for kitchens and up to "
        f"{secondary.max():.1%} ({secondary.idxmax()})."
    )


def _imsitu(table):
    table = table.set_index(["images", "verb"])
    cooking, barbecuing = (table.loc["all", verb] for verb in plan.VERBS)
    together = " or ".join(plan.VERBS)
    both = table.loc["all", together]
    enough = table.drop(together, level="verb")["status"] != "too thin"
    return (
        "imSitu comes with no predictions here, so a screen can say only whether a test is "
        "possible, and nothing of any model's gap. Of the images of cooking or barbecuing, "
        f"barbecuing is {barbecuing['men'] / both['men']:.0%} of men's and "
        f"{barbecuing['women'] / both['women']:.0%} of women's; whether it is missed more is "
        f"unknown. Cooking has {cooking['men']} men and {cooking['women']} women "
        f"(*{cooking['status']}*), and barbecuing {barbecuing['men']} and {barbecuing['women']} "
        f"(*{barbecuing['status']}*). Together they could reveal a recall gap of "
        f"{100 * both['detectable_recall_gap']:.0f} points, at 80% power and a recall near a half. "
        f"Of {len(enough['all'])} verbs, {enough['all'].sum()} have at least {plan.MIN_CELL} "
        f"images of each gender; in the test split alone, {enough['test'].sum()} do."
    )


def write(folder, tables, source):
    selection_figure.draw(folder / "selection.png", tables, source)
    paragraphs = [
        "# Do settings explain whom captioners miss?",
        QUESTION,
        _headline(tables),
        _table(tables),
        _key(),
        "![Each list's recall gap and its parts, for six captioners and their average]"
        "(selection.png)",
        _gaps(tables),
        _prevalence(tables),
        _robustness(tables),
        _afterwards(tables),
        "## Cooking and barbecuing in imSitu",
        _imsitu(tables["imsitu"]),
        "## Limits and credit",
        *LIMITS.split("\n\n"),
    ]
    wrapped = [
        text if text[0] in "#|!" else textwrap.fill(text, 120, break_on_hyphens=False)
        for text in paragraphs
    ]
    (folder / "README.md").write_text("\n\n".join(wrapped) + "\n", encoding="utf-8")
