"""Blocks as HTML: a fragment for a notebook, or a page with no scripts and nothing to fetch."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Iterable
from functools import cache
from typing import Any

from gapdecomp import __version__
from gapdecomp.results import plots
from gapdecomp.results.blocks import Block, Figure, Tile
from gapdecomp.results.formats import Grid


def render(blocks: Iterable[Block], *, as_given: bool = False) -> str:
    blocks = blocks if as_given else in_order(blocks)
    return str(_templates().get_template("blocks.html").render(blocks=list(blocks)))


def page(title: str, blocks: Iterable[Block]) -> str:
    template = _templates().get_template("page.html")
    return str(template.render(title=title, blocks=list(blocks), version=__version__))


def in_order(blocks: Iterable[Block]) -> list[Block]:
    """A page is read from the top, so its warnings come before its numbers."""
    return sorted(blocks, key=lambda block: block.kind not in ("facts", "cautions"))


def _image(figure: Figure) -> str:
    image = plots.render(figure.draw, "svg", plots.NARROW if figure.narrow else plots.SIZE)
    return "data:image/svg+xml;base64," + b64encode(image).decode()


def _photo(tile: Tile) -> str:
    return "data:image/jpeg;base64," + b64encode(tile.jpeg).decode()


@cache
def _templates() -> Any:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gapdecomp.results"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"grid": Grid.of, "image": _image, "photo": _photo}
    return environment
