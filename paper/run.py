"""Regenerate tables S10 to S22, the figures, and the page of claims."""

import analyses
import checks
import claims
import mediation
import slopes
import tradeoff
from common import Workspace, parser, run_script


def main():
    options = parser(__doc__)
    options.add_argument(
        "--no-checks", action="store_true", help="skip the analyses that the paper lacks"
    )
    arguments = options.parse_args()
    space = Workspace.from_arguments(arguments, "dispersion")
    faces = analyses.celeba(space)
    four = [*faces, *analyses.objects(space)]
    numbered = {number: {"all": analysis} for number, analysis in enumerate(four, start=10)}
    numbered[14] = dict(
        zip(("all", "rated below 3 or above 5"), analyses.captions(space), strict=True)
    )
    slopes.run(space, numbered)
    mediation.run(space, four)
    tradeoff.run(space, four)
    recall = {} if arguments.no_checks else checks.run(space, *faces)
    claims.run(space, numbered, recall)
    print(f"Wrote the tables, the figures and claims.md to {space.results}")


if __name__ == "__main__":
    run_script(main)
