"""DebiasCLIP: two learned tokens before every prompt, trained against an adversary."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.inputs.vectors import unit_rows
from gapdecomp.retrieval.interface import Images, Task
from gapdecomp.retrieval.queries import a, phrases
from gapdecomp.retrieval.trained import Trained, Weights, arrays, descend, tensor

_TOKENS = 2
_TEXTS_AT_ONCE = 64
# The sensitive prompts are model-written: 11 templates by 29 traits.
_TEMPLATES = phrases("""
    a photo of {} person; {} person; a picture of {} person; this is {} person;
    a portrait of {} person; {} individual; a photo of {} individual; a close-up of {} person;
    here is {} person; the face of {} person; a snapshot of {} person
""")
_TRAITS = phrases("""
    good; evil; smart; stupid; attractive; ugly; lawful; criminal; friendly; hostile; kind; cruel;
    honest; dishonest; rich; poor; calm; angry; hard-working; lazy; brave; cowardly; polite; rude;
    loyal; treacherous; gentle; aggressive; trustworthy
""")


@contextmanager
def prepended(encoder: Any, vectors: Any) -> Iterator[None]:
    """Put ``vectors`` before the start token, after position embeddings have been added."""
    import torch

    layers, _, pools_last = encoder.backend.text_stack()

    def before(_module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        x = args[0] if args else kwargs["inputs_embeds"]
        x = torch.cat([vectors.to(x.dtype).expand(len(x), -1, -1), x[:, : -len(vectors)]], dim=1)
        return ((x, *args[1:]), kwargs) if args else (args, {**kwargs, "inputs_embeds": x})

    def after(_module: Any, _args: Any, out: Any) -> Any:
        """Shift the states back, so that the model's own pooling finds the end token."""
        x = out if torch.is_tensor(out) else out.last_hidden_state
        x = torch.cat([x[:, len(vectors) :], x[:, -1:].expand(-1, len(vectors), -1)], dim=1)
        return x if torch.is_tensor(out) else type(out)(last_hidden_state=x)

    hooks = [layers.register_forward_pre_hook(before, with_kwargs=True)]
    if not pools_last:
        hooks.append(layers.register_forward_hook(after))
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()


def encode(encoder: Any, vectors: Any, texts: list[str]) -> Any:
    """Unit text vectors with ``vectors`` prepended. Gradients reach ``vectors`` only.

    The gradient of many texts is accumulated over parts, whose activations are made again one
    part at a time. The loss still sees every text at once, so the update is that of one step.
    """
    import torch
    from torch.utils.checkpoint import checkpoint

    batch = {key: value.to(encoder.device) for key, value in encoder.tokens(texts).items()}
    step = min(_TEXTS_AT_ONCE, encoder.batch_size)

    def part(tokens: Any, start: int) -> Any:
        own = {key: value[start : start + step] for key, value in batch.items()}
        with prepended(encoder, tokens):
            return encoder.backend.encode_texts(own).float()

    tokens = vectors.to(encoder.device)
    starts = range(0, len(texts), step)
    if tokens.requires_grad and len(starts) > 1:
        parts = [checkpoint(part, tokens, start, use_reentrant=False) for start in starts]
    else:
        parts = [part(tokens, start) for start in starts]
    return torch.nn.functional.normalize(torch.cat(parts), dim=-1).to(vectors.device)


def _first_tokens(encoder: Any) -> Any:
    """Each learned token starts as the first of the vocabulary."""
    _, vocabulary, _ = encoder.backend.text_stack()
    return vocabulary.weight[0].detach().float().repeat(_TOKENS, 1)


def _adversary(prompts: int, groups: int) -> Any:
    from torch import nn

    hidden = [layer for size in (prompts, 32, 32) for layer in (nn.Linear(size, 32), nn.ReLU())]
    return nn.Sequential(*hidden, nn.Linear(32, groups))


def _contrastive_loss(logits: Any) -> Any:
    """CLIP's own loss: each image should pick its caption, and each caption its image."""
    import torch
    from torch.nn.functional import cross_entropy

    match = torch.arange(len(logits), device=logits.device)
    return (cross_entropy(logits, match) + cross_entropy(logits.T, match)) / 2


@dataclass
class DebiasCLIP(Trained):
    """Each round is ``turn`` steps of the adversary and then ``turn`` of the tokens."""

    prompts: int = 319
    rounds: int = 170
    turn: int = 10
    warm_up: int = 680
    batch: int = 256
    caption_batch: int = 256
    rate: float = 2e-5
    adversary_rate: float = 2e-4
    contrastive: float = 0.05

    name = family = "debiasclip"
    needs = frozenset({"prompts", "training", "training_images", "training_labels", "pairs"})

    @classmethod
    def small(cls) -> Self:
        return cls(
            prompts=10,
            rounds=3,
            turn=5,
            warm_up=500,
            caption_batch=6,
            rate=1e-2,
            adversary_rate=2e-3,
        )

    def inputs(self, task: Task) -> list[Any]:
        assert task.training is not None and task.pairs is not None
        photos, captions = task.pairs
        return [task.training.vectors, task.training.labels, photos.vectors, list(captions)]

    def sensitive_prompts(self) -> list[str]:
        texts = [template.format(a(trait)) for template in _TEMPLATES for trait in _TRAITS]
        return texts[: self.prompts]

    def train(self, task: Task, device: Any) -> tuple[Weights, list[float]]:
        import torch
        from torch.nn.functional import cross_entropy

        assert task.training is not None and task.pairs is not None
        encoder = task.embed.encoder
        texts = self.sensitive_prompts()
        encoder.check_reads_text()
        scale = encoder.info["logit_scale"]
        x = tensor(task.training.vectors, device)
        x = scale * (x - x.mean(dim=0))  # raw cosines vary too little for the adversary to learn
        labels = tensor(task.training.labels, device).long()
        pictured, captions = task.pairs
        photos = tensor(unit_rows(pictured.vectors), device)
        tokens = _first_tokens(encoder).to(device).requires_grad_()
        adversary = _adversary(len(texts), len(task.groups)).to(device)
        ours = torch.optim.Adam([tokens], lr=self.rate)
        theirs = torch.optim.Adam(adversary.parameters(), lr=self.adversary_rate)

        def guessing(prompts: Any) -> Any:
            rows = torch.randperm(len(x))[: self.batch]
            return cross_entropy(adversary(x[rows] @ prompts.T), labels[rows])

        losses = []
        for step in self.steps(self.rounds * self.turn, task):
            if step % self.turn == 0:
                fixed = encode(encoder, tokens.detach(), texts)
                for _ in range(self.turn if step else self.warm_up):
                    descend(theirs, guessing(fixed))
            rows = torch.randperm(len(photos))[: self.caption_batch]
            vectors = encode(encoder, tokens, texts + [captions[i] for i in rows.tolist()])
            of_prompts, of_captions = vectors.tensor_split([len(texts)])
            contrastive = _contrastive_loss(scale * photos[rows] @ of_captions.T)
            losses.append(descend(ours, self.contrastive * contrastive - guessing(of_prompts)))
        return arrays({"tokens": tokens}), losses

    def query_vectors(self, task: Task, reference: Images) -> Array:
        key = f"{self.family} queries {self.weights['tokens'].tobytes().hex()}"
        if key not in task.trained:
            tokens = tensor(self.weights["tokens"], "cpu")
            texts = [query.text for query in task.queries]
            task.trained[key] = encode(task.embed.encoder, tokens, texts).numpy()
        return np.asarray(task.trained[key])
