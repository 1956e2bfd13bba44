"""Measure gapdecomp beside its last release and its peers, on the same data and threads."""

import argparse
import warnings

import decomposition
import embedding
import others
import scaling
import waits
from harness import machine

JOBS = {
    job.__name__: job
    for job in (
        waits.waits,
        decomposition.cross_fitted,
        decomposition.full_size,
        others.mediation,
        others.leaderboard,
        scaling.scaling,
        embedding.embedding,
        embedding.embedding_memory,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(JOBS)}; default: all")
    chosen = parser.parse_args().jobs or JOBS
    if unknown := set(chosen) - set(JOBS):
        parser.error(f"no such job: {', '.join(unknown)}")
    warnings.simplefilter("ignore")
    print(f"{machine()}\n\n| Job | Measured | Target | |\n|---|---|---|---|")
    for name in chosen:
        for line in JOBS[name]():
            print(line, flush=True)
