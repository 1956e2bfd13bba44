"""A self-contained HTML page: no scripts, and nothing to fetch."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Callable, Mapping
from html import escape
from typing import Any

import pandas as pd

from gapdecomp import __version__
from gapdecomp.results import formats, plots
from gapdecomp.results.summary import Summary

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222;
  max-width: 56rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; display: block; overflow-x: auto;
  font-variant-numeric: tabular-nums }
th, td { padding: .2rem .7rem; border-bottom: 1px solid #ddd }
th { border-bottom: 2px solid #888 }
img { max-width: 100% }
.warning { background: #fff4e0; border-left: 4px solid #d55e00; padding: .5rem .8rem }
footer { color: #666; margin-top: 2rem }
"""


def page(
    summary: Summary,
    figures: Mapping[str, Callable[[Any], Any]],
    tables: Mapping[str, pd.DataFrame],
) -> str:
    parts = [summary._repr_html_()]
    for heading, draw in figures.items():
        image = b64encode(plots.render(draw, "svg")).decode()
        parts.append(
            f'<p><img alt="{escape(heading)}" src="data:image/svg+xml;base64,{image}"></p>'
        )
    for heading, table in tables.items():
        if heading not in summary.tables:
            parts += [f"<h3>{escape(heading)}</h3>", formats.to_html(table)]
    body = "\n".join(parts)
    return (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escape(summary.title)}</title>\n<style>{_STYLE}</style>\n</head>\n"
        f"<body>\n{body}\n<footer>gapdecomp {__version__}</footer>\n</body>\n</html>\n"
    )
