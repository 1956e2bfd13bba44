"""Stand-ins for the objects in a released pickle, and the ways to make today's objects of them."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self, TypeVar

Made = TypeVar("Made")


class Record:
    """A released object's fields, as attributes. Its class has the released class's name.

    ``args`` holds the items of a named tuple, or the text of a warning.
    """

    __slots__ = ("__dict__", "args")
    args: tuple[Any, ...]

    def __new__(cls, *args: Any) -> Self:
        record = super().__new__(cls)
        record.args = args
        return record

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"The stored {type(self).__name__} has no {name}")


Converter = Callable[[Record], Any]


def fields(old: Record, *without: str) -> dict[str, Any]:
    return {name: value for name, value in vars(old).items() if name not in without}


def build(cls: type[Made], values: dict[str, Any]) -> Made:
    """An instance of a dataclass. Every field must be given, so none takes a default unnoticed."""
    names = {field.name for field in dataclasses.fields(cls)}  # type: ignore[arg-type]
    if names != set(values):
        raise TypeError(
            f"the converter to {cls.__name__} lacks {sorted(names - set(values))} and has "
            f"{sorted(set(values) - names)} to spare"
        )
    return cls(**values)


def same(cls: type, *without: str, **added: Any) -> Converter:
    """To a dataclass with the stored fields, less ``without``, and ``added`` where they lack."""
    return lambda old: build(cls, added | fields(old, *without))


def by_name(*classes: type) -> dict[str, Converter]:
    """For classes that have kept both their names and their fields."""
    return {cls.__name__: same(cls) for cls in classes}
