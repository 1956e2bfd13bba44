"""A MkDocs hook that spells out the links to ``paper/``, which is not part of the site."""

import re

LINK = re.compile(r"\[([^]]+)\]\(\.\./(paper/[^)]+)\)")


def on_page_markdown(markdown, **_):
    return LINK.sub(r"\1 (`\2` in the repository)", markdown)
