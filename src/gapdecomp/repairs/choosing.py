"""Reading the classes and the methods that a comparison is asked for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gapdecomp._remarks import Remarks
from gapdecomp.errors import DataError, GapDecompError, listing, quoted
from gapdecomp.inputs import arguments
from gapdecomp.inputs.coding import WORDS
from gapdecomp.inputs.frames import fold
from gapdecomp.inputs.rows import Rows
from gapdecomp.inputs.vectors import REPAIR, Embeddings
from gapdecomp.repairs.methods import GROUP_NAMES, METHODS, PROMPTS
from gapdecomp.repairs.prompted import Sides
from gapdecomp.retrieval.choosing import name_groups


def read_classes(classes: Any) -> tuple[list[str], dict[str, Sides]]:
    """The columns, and their prompts if they came with any."""
    names = arguments.names(classes)
    if not names:
        raise DataError("classes must name at least one 0/1 column.")
    if not isinstance(classes, Mapping):
        return names, {}
    return names, {str(name): _sides(name, pair) for name, pair in classes.items()}


def _sides(name: Any, pair: Any) -> Sides:
    if isinstance(pair, tuple | list) and len(pair) == 2:
        inside, outside = ([own] if isinstance(own, str) else own for own in pair)
        if _are_prompts(inside) and _are_prompts(outside):
            if both := set(inside) & set(outside):
                raise DataError(f"{listing(both)} is both for and against {name!r}.")
            return list(inside), list(outside)
    raise DataError(
        f"The class {name!r} needs a pair, (prompts for it, prompts against it), each a text or a "
        f"list of texts, not {quoted(pair)}."
    )


def _are_prompts(texts: Any) -> bool:
    is_list = isinstance(texts, tuple | list) and len(texts) > 0
    return is_list and all(isinstance(text, str) and text.strip() for text in texts)


def group_words(rows: Rows, given: Mapping[Any, str] | None) -> list[str] | None:
    """How prompts name the groups, or None if some are only codes, or a yes and a no."""
    assert rows.groups is not None
    words = name_groups(rows.levels, given, rows.groups.name, prompted=False)
    if any(_is_code(word) for word in words if word not in (given or {}).values()):
        return None
    return [word.replace(" * ", " ") for word in words]


def _is_code(word: str) -> bool:
    return len(word) < 2 or any(c.isdigit() or c == "=" for c in word) or fold(word) in WORDS


def choose_methods(
    methods: Any, embeddings: Embeddings, prompted: bool, named: bool, remarks: Remarks
) -> list[str]:
    """The baseline, and then those asked for; by default, every method that can run."""

    def obstacle(key: str) -> str | None:
        method = METHODS[key]
        if PROMPTS in method.needs and not prompted:
            return "the classes have no prompts"
        if GROUP_NAMES in method.needs and not named:
            return "the groups' levels cannot go into a prompt: give them words with group_names"
        if method.geometry and embeddings.info.get(REPAIR):
            return "these vectors are already repaired"
        return None

    baseline = "nearest-prompt" if prompted else "probe"
    asked = list(METHODS) if methods is None else arguments.names(methods)
    obstacles = {key: obstacle(arguments.choice(key, "method", list(METHODS))) for key in asked}
    for why in dict.fromkeys(filter(None, obstacles.values())):
        blocked = ", ".join(key for key in asked if obstacles[key] == why)
        if methods is not None:
            raise GapDecompError(f"Cannot try {blocked}, since {why}.")
        remarks.note(f"Not tried, since {why}: {blocked}.")
    chosen = [key for key in asked if key != baseline and not obstacles[key]]
    if not chosen:
        raise GapDecompError(f"methods must name one to set beside the baseline, {baseline}.")
    return [baseline, *chosen]
