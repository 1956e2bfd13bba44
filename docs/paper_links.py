"""A MkDocs hook that spells out the links to files outside the site, such as ``paper/``."""

import re

LINK = re.compile(r"\[([^]]+)\]\(\.\./([^)]+)\)")


def on_page_markdown(markdown, **_):
    return LINK.sub(r"\1 (`\2` in the repository)", markdown)
