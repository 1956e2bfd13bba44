"""Blocks as HTML: a fragment for a notebook, or a page with no scripts and nothing to fetch."""

from base64 import b64encode
from collections.abc import Iterable
from functools import cache
from typing import Any

from gapdecomp import __version__
from gapdecomp.results import plots
from gapdecomp.results.blocks import Block, Figure, Tile
from gapdecomp.results.formats import Grid


def render(blocks: Iterable[Block]) -> str:
    return str(_templates().get_template("blocks.html").render(blocks=list(blocks)))


def page(title: str, blocks: Iterable[Block]) -> str:
    template = _templates().get_template("page.html")
    return str(template.render(title=title, blocks=list(blocks), version=__version__))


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
