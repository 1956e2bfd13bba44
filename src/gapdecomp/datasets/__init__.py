"""Readers for public data sets, and a simulator whose truth is known."""

from gapdecomp.datasets.card import load_card
from gapdecomp.datasets.cooking import simulate_cooking

__all__ = ["load_card", "simulate_cooking"]
