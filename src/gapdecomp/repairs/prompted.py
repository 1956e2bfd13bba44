"""A class's prompts, and the classifiers that need nothing but text."""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.embed.prompts import Prompter
from gapdecomp.inputs.vectors import project_out, span, unit_rows
from gapdecomp.repairs.scorers import Hyperplane, NearestPrototype, Scorer, Steered
from gapdecomp.retrieval.methods.orth_cali import OrthCali, shrink
from gapdecomp.retrieval.queries import a, photo

Sides = tuple[list[str], list[str]]  # the prompts for a class, and against it
_PERSON = re.compile(r"\b(?:(an?) )?person\b", re.IGNORECASE)


def variant(prompt: str, group: str) -> str:
    """The prompt with a group named: before the word person, or else at the end."""
    person = f"{group} person"
    text, found = _PERSON.subn(lambda match: a(person) if match[1] else person, prompt, count=1)
    return text if found else f"{prompt.rstrip('.')}, with {a(person)}"


def texts_needed(sides: Sides, groups: list[str]) -> list[str]:
    prompts = [*sides[0], *sides[1]]
    variants = [variant(prompt, group) for prompt in prompts for group in groups]
    return [*prompts, *variants, *(photo(f"{group} person") for group in groups)]


@dataclass(frozen=True, eq=False)
class ClassPrompts:
    """Vectors of the model's own lengths: the class's prompts first, and then those against it."""

    raw: Array
    inside: Array  # flags the class's own
    variants: Array | None  # by prompt and group
    groups: Array | None

    @classmethod
    def embed(cls, sides: Sides, groups: list[str], prompter: Prompter) -> ClassPrompts:
        """Without ``groups``, no variants are made."""
        count = len(sides[0]) + len(sides[1])
        raw = prompter(texts_needed(sides, groups), raw=True)
        inside = np.arange(count) < len(sides[0])
        if not groups:
            return cls(raw, inside, None, None)
        variants = raw[count : -len(groups)].reshape(count, len(groups), -1)
        return cls(raw[:count], inside, variants, unit_rows(raw[-len(groups) :]))

    @property
    def prototypes(self) -> Array:
        """For the class and against it, as ``zero_shot`` averages them."""
        unit = unit_rows(self.raw)
        return unit_rows(np.array([unit[own].mean(axis=0) for own in (self.inside, ~self.inside)]))


def _between(prototypes: Array) -> Hyperplane:
    inside, outside = unit_rows(prototypes)
    return Hyperplane(inside - outside)


def _differences(by_group: Array) -> Array:
    """Each pair of groups' difference, for every prompt."""
    return np.array([one - two for own in by_group for one, two in combinations(own, 2)])


def _unit(variants: Array | None) -> Array:
    assert variants is not None
    return np.asarray(variants / np.linalg.norm(variants, axis=2, keepdims=True))


def nearest_prompt(prompts: ClassPrompts) -> Hyperplane:
    return _between(prompts.prototypes)


def several_prompts(prompts: ClassPrompts) -> Scorer:
    every = np.concatenate([unit_rows(prompts.raw)[:, None], _unit(prompts.variants)], axis=1)
    return NearestPrototype(
        *(np.concatenate(every[own]) for own in (prompts.inside, ~prompts.inside))
    )


def text_direction(prompts: ClassPrompts) -> Scorer:
    assert prompts.groups is not None
    return _between(project_out(prompts.prototypes, prompts.groups[1:] - prompts.groups[0]))


def orth_cali(prompts: ClassPrompts) -> Scorer:
    assert prompts.groups is not None
    differences = _differences(_unit(prompts.variants))
    shrunk = [shrink(own, differences, OrthCali.strength) for own in prompts.prototypes]
    return _between(project_out(np.array(shrunk), prompts.groups))


def roboshot(prompts: ClassPrompts) -> Scorer:
    """The groups' variants give the harmful pairs, and the class's own prompts the helpful ones."""
    assert prompts.variants is not None
    harmful = np.concatenate(prompts.variants[:, 1:] - prompts.variants[:, :1])
    helpful = np.concatenate(prompts.raw[prompts.inside][:, None] - prompts.raw[~prompts.inside])
    return Steered(nearest_prompt(prompts).direction, span(harmful), span(helpful))
