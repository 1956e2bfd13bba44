"""The choices of the selection study, which ``results/selection/plan.md`` explains."""

from typing import NamedTuple

CAPTIONERS = ("baseline_ft", "balanced", "upweight", "confident", "confusion", "equalizer")
AVERAGE = "average"
PRIMARY = ["composition", "selection"]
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
