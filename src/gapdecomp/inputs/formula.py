"""The model formula: ``left ~ right | group``. It names columns and runs no code."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from gapdecomp import limits
from gapdecomp.errors import FormulaError, quoted
from gapdecomp.inputs.frames import resolve


@dataclass(frozen=True)
class Formula:
    left: tuple[str, ...]
    right: tuple[str, ...]
    group: str
    categorical: bool = False  # whether the right side was written C(name)


def parse(
    text: str,
    shape: str,
    columns: Collection[str] = (),
    *,
    classes: bool = False,
    crossed: bool = False,
) -> Formula:
    """Read ``text`` against a template such as ``"outcome ~ treatment | group"``.

    A part of the template that holds ``+`` takes several names. Names may contain spaces,
    dots and brackets as they are; backticks protect ``~``, ``|`` and ``+``. With ``classes``
    the right side may be ``C(name)``, and with ``crossed`` the group may be ``a * b``.
    """
    if not isinstance(text, str):
        raise FormulaError(
            f"The formula must be text such as {shape!r}, not {type(text).__name__}."
        )
    limits.check(len(text), limits.FORMULA_CHARACTERS, "Characters in the formula")

    def malformed(why: str) -> FormulaError:
        return FormulaError(f"Cannot read the formula {quoted(text, 200)}: {why}. Write {shape!r}.")

    if text.count("`") % 2:
        raise malformed("a backtick is not closed")
    parts, marks = _split(text, "~|")
    roles, expected = _split(shape, "~|")
    if marks != expected:
        absent = [mark for mark in expected if mark not in marks]
        raise malformed(
            f"it has no {absent[0]!r}" if absent else "a '~' or '|' is extra or out of place"
        )

    found: dict[str, tuple[str, ...]] = {}
    categorical = False
    for mark, part, role in zip(["", *marks], parts, roles, strict=True):
        if resolve(part.strip(), columns) not in columns:
            if classes and mark == "~" and (inner := re.fullmatch(r"C\((.*)\)", part.strip())):
                categorical = True
                part = inner[1]
            elif crossed and mark == "|" and len(factors := crossed_names(part, columns)) > 1:
                found[mark] = factors
                continue
        pieces = [part] if resolve(part.strip(), columns) in columns else _split(part, "+")[0]
        if len(pieces) > 1 and "+" not in role:
            raise malformed(f"the {role.strip()} must be one column (others go in covariates)")
        found[mark] = tuple(resolve(_unquote(piece.strip()), columns) for piece in pieces)
        for piece, name in zip(pieces, found[mark], strict=True):
            if not name:
                raise malformed(f"the {role.split('+')[0].strip()} is missing")
            if name not in columns and "`" not in piece and re.search(r"\w\(.*\)|[*:]", name):
                raise malformed(f"{quoted(name)} is not a column, and expressions are not computed")
    used = [name for group in found.values() for name in group]
    if len(set(used)) < len(used):
        raise malformed(f"{max(set(used), key=used.count)!r} appears twice")
    return Formula(found[""], found.get("~", ()), crossing(found.get("|", ("",))), categorical)


def crossed_names(text: str, columns: Collection[str]) -> tuple[str, ...]:
    """The columns in ``a * b``, or in ``a, b``. A column's own name is never split."""
    if resolve(text.strip(), columns) not in columns:
        for mark in "*,":
            pieces = [_unquote(piece.strip()) for piece in _split(text, mark)[0]]
            names = tuple(resolve(piece, columns) for piece in pieces)
            if len(names) > 1 and (mark == "*" or all(name in columns for name in names)):
                return names
    return (text,)


def crossing(names: Sequence[str]) -> str:
    """The text that ``crossed_names`` reads as these columns."""
    if len(names) == 1:
        return names[0]
    return " * ".join(f"`{name}`" if "*" in name else name for name in names)


def _split(text: str, separators: str) -> tuple[list[str], list[str]]:
    """The pieces between separators outside backticks, and the separators met."""
    pieces = []
    marks = []
    start = 0
    inside = False
    for position, character in enumerate(text):
        inside ^= character == "`"
        if character in separators and not inside:
            pieces.append(text[start:position])
            marks.append(character)
            start = position + 1
    return [*pieces, text[start:]], marks


def _unquote(name: str) -> str:
    return name[1:-1] if len(name) > 1 and name[0] == name[-1] == "`" else name
