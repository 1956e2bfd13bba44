"""Calls and recordings of release 0.1.0 that a few tests of other folders read."""

from pathlib import Path

RECORDED = Path(__file__).with_name("recorded")
