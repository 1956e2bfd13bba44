"""Constructs: a class made of features, each found by keyword, object or prompt."""

import os
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gapdecomp import limits
from gapdecomp._typing import PathLike
from gapdecomp.errors import DataError, GapDecompError, listing, suggestion
from gapdecomp.inputs import arguments
from gapdecomp.inputs.files.content import decode, read_bytes

FORMAT_VERSION = 2  # it added ``unless``
RULES = ("keyword", "object", "prompt")
_LISTS = ("keywords", "background", "unless")
_KEYS = ("format_version", "name", "description", "features", *_LISTS)
_SHIPPED = Path(__file__).with_name("shipped")
# Model-written. Without a threshold, a prompt fires where it is nearer than all of these.
BACKGROUND = (
    "a photo of a person",
    "a photo of people outdoors",
    "a photo of people indoors",
    "a photo of a child playing",
    "a photo of a person sitting",
    "a photo of a person walking down a street",
    "a photo of an animal",
    "a photo of food",
    "a photo of a vehicle",
    "a photo of a landscape",
)


@dataclass(frozen=True)
class Feature:
    name: str
    keywords: tuple[str, ...] = ()
    objects: tuple[str, ...] = ()
    prompts: tuple[str, ...] = ()
    threshold: float | None = None
    unless: tuple[str, ...] = ()


@dataclass(frozen=True)
class Construct:
    """A class such as cooking, and the features that make it up. ``load`` reads one.

    Keywords do not count in the phrases of ``unless``. Without a ``threshold``, a feature's prompt
    fires only where it is nearer than every prompt of ``background``.

    Examples
    --------
    >>> import gapdecomp
    >>> [feature.name for feature in gapdecomp.Construct.load("cooking").features]
    ['kitchen', 'grilling']
    """

    name: str
    features: tuple[Feature, ...]
    keywords: tuple[str, ...] = ()
    description: str = ""
    background: tuple[str, ...] = BACKGROUND
    unless: tuple[str, ...] = ()

    @staticmethod
    def shipped() -> dict[str, Path]:
        """The paths of the definitions that come with the package, by name, to copy and edit."""
        return {path.stem: path for path in sorted(_SHIPPED.glob("*.toml"))}

    @classmethod
    def load(cls, source: PathLike) -> "Construct":
        """Read a TOML file, or a shipped construct by its name."""
        if not isinstance(source, str | bytes | os.PathLike):
            raise DataError(f"A construct must be a path or a name, not {type(source).__name__}.")
        shipped = cls.shipped()
        name = str(source).replace(" ", "_")
        path = source if os.path.isfile(source) else shipped.get(name)
        if path is None:
            raise DataError(
                f"{str(source)!r} is neither a file nor one of the shipped constructs, "
                f"{listing(shipped, 20)}.{suggestion(name, shipped)}"
            )
        content = read_bytes(path, limits.CONSTRUCT_BYTES, "A construct is a short TOML file.")
        try:
            return _construct(tomllib.loads(decode(content)), Path(path).stem)
        except GapDecompError as error:
            raise type(error)(f"In the construct file {path}: {error}") from None
        except (ValueError, RecursionError) as error:
            raise DataError(f"The construct file {path} is not valid TOML: {error}.") from None


def _check_keys(table: Any, allowed: tuple[str, ...], where: str, version: int) -> None:
    if not isinstance(table, dict):
        raise DataError(f"{where} must be a table with the keys {listing(allowed)}.")
    for key in table.keys() - allowed:
        raise DataError(f"{where} has the unknown key {key!r}.{suggestion(key, allowed)}")
    if "unless" in table and version < 2:
        raise DataError(f"{where} has unless, which needs format_version = 2 at the top.")
    if table.get("unless") and not table.get("keywords"):
        raise DataError(f"{where} has unless, but no keywords for it to cancel.")


def _texts(table: dict[str, Any], key: str, where: str) -> tuple[str, ...]:
    values = table.get(key, [])
    texts = isinstance(values, list) and all(isinstance(value, str) for value in values)
    if not texts or not all(any(map(str.isalnum, value)) for value in values):
        raise DataError(f'{key} of {where} must be a list of words, such as ["pot", "frying pan"].')
    return tuple(dict.fromkeys(value.strip() for value in values))


def _feature(name: str, rules: Any, version: int) -> Feature:
    where = f"[features.{name}]"
    _check_keys(rules, ("keywords", "unless", "objects", "prompts", "threshold"), where, version)
    keywords, objects, prompts = (_texts(rules, f"{rule}s", where) for rule in RULES)
    if not (keywords or objects or prompts):
        raise DataError(f"{where} needs keywords, objects or prompts.")
    if (threshold := rules.get("threshold")) is not None:
        threshold = arguments.number(threshold, f"The threshold of {where}", -1, 1)
    return Feature(name, keywords, objects, prompts, threshold, _texts(rules, "unless", where))


def _construct(table: dict[str, Any], default_name: str) -> Construct:
    version = table.get("format_version", 1)
    if version not in range(1, FORMAT_VERSION + 1):
        raise DataError(
            f"its format_version is {version!r}, and this gapdecomp reads the numbers 1 to "
            f"{FORMAT_VERSION}. Upgrade gapdecomp."
        )
    _check_keys(table, _KEYS, "the top level", version)
    name = table.get("name", default_name)
    description = table.get("description", "")
    if not isinstance(name, str) or not name.strip() or not isinstance(description, str):
        raise DataError("name and description must be text, and name may not be empty.")
    if not isinstance(table.get("features"), dict) or not table["features"]:
        raise DataError("it needs at least one [features.NAME] table.")
    features = tuple(_feature(key, rules, version) for key, rules in table["features"].items())
    owners = [name, *table["features"]]
    columns = [*owners, *(f"{owner}_{rule}" for owner in owners for rule in RULES)]
    if len(set(columns)) < len(columns):
        raise DataError(
            "the construct and its features need names that differ, also with _keyword, _object "
            "or _prompt added."
        )
    keywords, background, unless = (_texts(table, key, "the construct") for key in _LISTS)
    return Construct(name, features, keywords, description, background or BACKGROUND, unless)
