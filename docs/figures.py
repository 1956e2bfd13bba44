"""Draw the manual's figures. Each is the last plot of the Python example just above it."""

import io
import re
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path

from matplotlib import pyplot
from PIL import Image

DOCS = Path(__file__).resolve().parent
PICTURED = re.compile(
    r"```python\n(?P<code>(?:(?!```).)*)```\s+!\[[^]]*\]\((?P<path>figures/[^)]+)\)", re.DOTALL
)
DPI = 96
COLOURS = 256


def save(figure, path):
    """With a palette, which keeps the file small."""
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=DPI, bbox_inches="tight")
    image = Image.open(content).convert("RGB")
    image.quantize(COLOURS, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(
        path, optimize=True
    )


def draw(page):
    """A page's pictured examples share their variables, and need no files and no model."""
    names = {}
    for example in PICTURED.finditer(page.read_text(encoding="utf-8")):
        with redirect_stdout(io.StringIO()):
            exec(compile(example["code"], page.name, "exec"), names)
        if not pyplot.get_fignums():
            raise SystemExit(f"{page.name}: the example above {example['path']} draws nothing.")
        save(pyplot.gcf(), DOCS / example["path"])
        pyplot.close("all")
        print(example["path"])


if __name__ == "__main__":
    pyplot.switch_backend("Agg")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for page in sorted(DOCS.glob("*.md")):
            draw(page)
