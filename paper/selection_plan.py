"""The plan of the selection study, fixed from the labels before any predicted caption was read.

Known beforehand, from the data's notes: ``baseline_ft`` says "kitchen" for 66.0% of men's kitchens
and 58.5% of women's, and for 0.6% and 1.8% of their other images; its selection there ran from
+0.001 with four objects to +0.013 with 33. Both point against the hypothesis.

Hypothesis
    The group that is pictured with a class less often has it in settings where it is missed more:
    men grill, women cook indoors, and grilling is missed. That group is focal, so the recall gap,
    its ``composition`` and its ``selection`` are predicted to be negative, and selection to be
    larger than prevalence. An imbalance learned in training would show in ``within`` and
    ``effect`` instead. Kitchens are the nearest list to cooking; the other nine extend the claim.

Outcome
    A caption names a class if it has one of the list's ``words``, in any regular inflection. Only
    misses count, because the lists leave out some images whose human captions use the word, so a
    "false alarm" may be right. The primary outcome is the share of the six captioners that name
    the class. It gives one test for each list, with errors that allow for the shared images.

Covariates and settings
    Objects that define a class or follow from it are its ``own``, and are never covariates. The
    others are pooled into ``SCENES``, which are assumed to precede it. The primary covariates are
    the scenes that ``MIN_SIDE`` class images have and as many lack. The settings are those scenes,
    and each own object that meets the same rule. All images are kept, and all other options of
    ``decompose`` have their defaults.

Primary contrasts
    ``composition`` of ``by_setting()``, and ``selection`` of ``among_treated()``. Both are parts of
    the recall gap. The ``selection`` of the accuracy gap is not primary: it grows with prevalence,
    so it takes the predicted sign even if both groups have the class in equally easy settings.

Too thin
    A list with under ``MIN_CELL`` class images in a group is estimated, but is not tested.

Multiplicity
    Two-sided tests at ``ALPHA``, with Holm's adjustment, which holds under any dependence. The
    primary family is both contrasts in all tested lists. Single captioners are secondary: one
    family of both contrasts, all tested lists and all six. Any other term is adjusted over the
    tested lists for the average, and over those lists and the six for single captioners.

Support, for one list
    "supported": both contrasts are negative and significant, and selection is negative under every
    reasonable set of covariates. "partly supported": short of that, one is negative and significant
    and neither positive and significant. "opposite": one is positive and significant and neither
    negative and significant. "mixed": one of each. Otherwise "not shown". The hypothesis stands or
    falls with kitchens. Warnings change no verdict, and are shown beside it.

Prevalence against selection
    In the accuracy gap, one is called larger in size if both their sum and their difference are
    significant. This is descriptive, and is not adjusted.

Secondary
    The range over ``covariate_sets``; bounds at the default strength, with robustness values, and
    for the average each primary covariate as a benchmark; the ``wider`` words; and the four
    components with false alarms counted. Thin lists get the range for the average alone.

imSitu
    It has no predictions, so nothing is tested. Every verb, and cooking and barbecuing together, is
    screened with the defaults, in all images and in the test split.

The word lists, the scenes and the choice of own objects are model-written.

Added after the results were seen; nothing above was changed
    The remark that both known figures point against the hypothesis is right for recall only. The
    notes give selection no direction. It is reproduced as women minus men, which is the predicted
    sign. A check was added for the average: ``SHUFFLES`` shuffles of gender. The planned fits split
    the rows into folds, and moved with the split; the package's now leave each row out. The page
    also gives the range over the sets of covariates that draw no warning. ``composition``
    was planned with slopes that pool the genders' images. The package's is Kitagawa's, which
    averages their own slopes, and that is what is reported. It changes no verdict on the average,
    and those on two single captioners for tables, one each way.
"""

from typing import NamedTuple

CAPTIONERS = ("baseline_ft", "balanced", "upweight", "confident", "confusion", "equalizer")
AVERAGE = "average"
PRIMARY = ["setting: composition", "recall: selection"]
MAIN_LIST = "kitchen"
VERBS = ("cooking", "barbecuing")
ALPHA = 0.05
MIN_CELL = 50
MIN_SIDE = 20
COMMONEST = (4, 12, 33)
SHUFFLES = 200

SCENES = {
    "street": "car truck bus train airplane boat bicycle motorcycle bench traffic_light stop_sign "
    "fire_hydrant parking_meter",
    "sport": "sports_ball kite skis snowboard tennis_racket frisbee surfboard skateboard "
    "baseball_bat baseball_glove",
    "animals": "dog cat horse sheep cow bird elephant giraffe zebra bear",
    "furniture": "chair couch bed dining_table",
    "ornaments": "potted_plant vase clock book teddy_bear",
    "electronics": "tv laptop mouse keyboard remote cell_phone",
    "belongings": "handbag backpack suitcase umbrella tie",
    "toiletries": "toilet toothbrush hair_drier scissors",
    "appliances": "oven microwave toaster refrigerator sink",
    "tableware": "bottle cup bowl wine_glass fork knife spoon",
    "dishes": "banana apple orange broccoli carrot sandwich hot_dog pizza donut cake",
}
MEAL = f"{SCENES['tableware']} {SCENES['dishes']}"


class Class(NamedTuple):
    words: tuple[str, ...]
    wider: tuple[str, ...]  # further words, for a check
    own: str
    unless: tuple[str, ...] = ()


LISTS = {
    "kitchen": Class(("kitchen",), ("cook", "stove", "oven"), f"{SCENES['appliances']} {MEAL}"),
    "food": Class(
        ("food",),
        ("meal", "pizza", "sandwich", "hot dog", "cake", "donut", "doughnut", "fruit", "vegetable"),
        MEAL,
    ),
    "table": Class(("table",), ("desk", "counter"), f"dining_table chair {MEAL}"),
    "cell": Class(("cell", "cellphone"), ("phone", "smartphone"), "cell_phone"),
    "umbrella": Class(("umbrella",), ("parasol",), "umbrella"),
    "baseball": Class(
        ("baseball",), ("bat", "batter", "pitcher"), "baseball_bat baseball_glove sports_ball"
    ),
    "motorcycle": Class(("motorcycle",), ("motorbike", "bike", "scooter", "moped"), "motorcycle"),
    "skateboard": Class(("skateboard", "skateboarder"), ("skate", "skater"), "skateboard"),
    "snowboard": Class(("snowboard", "snowboarder"), ("snow board",), "snowboard"),
    "tie": Class(("tie", "necktie"), ("bowtie", "suit"), "tie", unless=("tied",)),
}


def with_scenes(labels, name):
    """The labels, with a 0/1 column for each scene that has objects other than the list's own."""
    own = LISTS[name].own.split()
    others = {
        scene: [thing for thing in things.split() if thing not in own]
        for scene, things in SCENES.items()
    }
    return labels.assign(
        **{scene: labels[things].max(axis=1) for scene, things in others.items() if things}
    )


def _varying(table, name, columns):
    members = table[table[f"list_{name}"] == 1]
    return [c for c in columns if MIN_SIDE <= members[c].sum() <= len(members) - MIN_SIDE]


def covariates(table, name):
    return _varying(table, name, [scene for scene in SCENES if scene in table])


def settings(table, name):
    return covariates(table, name) + _varying(table, name, LISTS[name].own.split())


def covariate_sets(table, name):
    """The reasonable sets of covariates, by name."""
    primary = covariates(table, name)
    own = LISTS[name].own.split()
    others = [thing for things in SCENES.values() for thing in things.split() if thing not in own]
    ranked = list(table[others].sum().sort_values(ascending=False, kind="stable").index)
    fewer = {f"without {out}": [scene for scene in primary if scene != out] for out in primary}
    return {
        "primary": primary,
        **{label: scenes for label, scenes in fewer.items() if scenes},
        "every scene": [scene for scene in SCENES if scene in table],
        **{f"{count} commonest objects": ranked[:count] for count in COMMONEST},
        "every other object": ranked,
    }


def groups(labels, name):
    """The focal group, which has the class less often, and the reference."""
    prevalence = labels.groupby("gender")[f"list_{name}"].mean()
    return {"focal": prevalence.idxmin(), "reference": prevalence.idxmax()}
