"""Results as release 0.2.0 pickled them, each beside the tables that it then gave.

To record them, run this file with that release and the oldest dependencies (see ``record.py``).
"""

import gzip
import pickle
import warnings

import gapdecomp
from tests.released import RECORDED, calls

PATH = RECORDED / "pickles" / "format_2.pickle.gz"
VIEWS = ["tidy", "rates", "by_group", "drivers", "by_setting", "by_subtype"]


def results():
    photos = calls.photos(200)
    drawn = {"bootstrap": 20, "cluster": "person", "interval": "bca"}
    vectors = calls.unit(photos["id"], photos[["light", "focus"]].to_numpy(), "simulated")
    both = calls.decompose(photos, settings="focus", subtypes="kind", **drawn)
    return {
        "both": both,
        "subtypes": calls.decompose(photos, subtypes="kind"),
        "vectors": calls.decompose(photos, covariates=vectors),
        "groups": gapdecomp.decompose_groups(
            "correct ~ cooking | place", photos, covariates="light"
        ),
        "compared": gapdecomp.compare(
            {"a": calls.decompose(photos), "b": calls.decompose(photos, covariates="light")}
        ),
        "screen": calls.screen(outcomes="correct", covariates=["light"]),
    }


def tables(result):
    found = {}
    for view in VIEWS:
        try:
            found[view] = getattr(result, view)().to_dict("list")
        except (AttributeError, gapdecomp.GapDecompError):
            continue
    return found


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        recorded = {name: (pickle.dumps(own), tables(own)) for name, own in results().items()}
    PATH.write_bytes(gzip.compress(pickle.dumps(recorded), mtime=0))
