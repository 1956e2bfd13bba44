"""Regenerate every study, and the appendix that holds all their tables and figures."""

import subprocess
import sys
from pathlib import Path

from common import parser, say

STUDIES = [
    "dispersion",
    "race",
    "stanford40",
    "selection",
    "covariates",
    "repair",
    "training",
    "retrieval",
    "xray",
]
PREAMBLE = r"""\documentclass{article}
\usepackage[margin=1in]{geometry}
\usepackage[T1]{fontenc}
\usepackage{booktabs,caption,graphicx,lmodern}
\captionsetup{font={small,bf},justification=raggedright,singlelinecheck=false}
\makeatletter\setlength{\@fptop}{0pt}\setlength{\@fpsep}{24pt}\makeatother
\begin{document}
"""


def write_appendix(out):
    written = [name for name in STUDIES if (out / name / "tables.tex").exists()]
    inputs = "".join(f"\\input{{{name}/tables}}\n" for name in written)
    (out / "appendix.tex").write_bytes(f"{PREAMBLE}{inputs}\\end{{document}}\n".encode())


def main():
    """Each study has a process of its own, so that its memory is freed and its failure its own."""
    arguments = parser(__doc__).parse_args()
    failed = []
    for name in STUDIES:
        say(f"== {name}")
        script = Path(__file__).with_name(f"{name}.py")
        if subprocess.run([sys.executable, script, *sys.argv[1:]]).returncode:
            failed.append(name)
    arguments.out.mkdir(parents=True, exist_ok=True)
    write_appendix(arguments.out)
    if failed:
        sys.exit(f"These studies failed, and their results are not new: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
