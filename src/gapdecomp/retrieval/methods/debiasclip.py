"""DebiasCLIP: two learned tokens before every prompt, trained against an adversary."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Self

from gapdecomp._typing import Array
from gapdecomp.retrieval.interface import Images, Task
from gapdecomp.retrieval.queries import FRAMES, WORDS, a
from gapdecomp.retrieval.trained import Trained, Weights, arrays, descend, tensor, torch, unit

_TEXTS_AT_ONCE = 64
SENSITIVE = [frame.format(a(f"{trait} person")) for frame in FRAMES for trait in WORDS["traits"]]


@contextmanager
def prepended(encoder: Any, vectors: Any) -> Iterator[None]:
    """Put ``vectors`` before the start token, after position embeddings have been added."""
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

    with ExitStack() as hooks:
        hooks.enter_context(layers.register_forward_pre_hook(before, with_kwargs=True))
        if not pools_last:
            hooks.enter_context(layers.register_forward_hook(after))
        yield


def encode(encoder: Any, vectors: Any, texts: list[str]) -> Any:
    """Unit text vectors with ``vectors`` prepended. Gradients reach ``vectors`` only.

    The gradient of many texts is accumulated over parts, whose activations are made again one
    part at a time. The loss still sees every text at once, so the update is that of one step.
    """
    from torch.utils.checkpoint import checkpoint

    batch = encoder.tokens(texts, spare=len(vectors))
    step = min(_TEXTS_AT_ONCE, encoder.batch_size)

    def part(tokens: Any, start: int) -> Any:
        own = {key: value[start : start + step].to(encoder.device) for key, value in batch.items()}
        with prepended(encoder, tokens):
            return encoder.backend.encode_texts(own).float()

    tokens, starts = vectors.to(encoder.device), range(0, len(texts), step)
    if tokens.requires_grad and len(starts) > 1:
        parts = [checkpoint(part, tokens, start, use_reentrant=False) for start in starts]
    else:
        parts = [part(tokens, start) for start in starts]
    return unit(torch.cat(parts)).to(vectors.device)


def _adversary(prompts: int, groups: int) -> Any:
    """Its sigmoid bounds the loss, which the tokens could otherwise raise without end."""
    nn = torch.nn
    hidden = [layer for size in (prompts, 32, 32) for layer in (nn.Linear(size, 32), nn.ReLU())]
    return nn.Sequential(*hidden, nn.Linear(32, groups), nn.Sigmoid())


@dataclass
class DebiasCLIP(Trained):
    """Each round is ``adversary_turn`` steps of the adversary and then ``turn`` of the tokens.

    An adversary that lags is beaten by reversing the bias, not by removing it, so at the small
    budget it catches up after every step. There, since a few captions restrain nothing, ``anchor``
    weighs the texts' squared distance from their own vectors.
    """

    prompts: int = 319
    rounds: int = 170
    turn: int = 10
    warm_up: int = 680
    batch: int = 256
    caption_batch: int = 256
    rate: float = 2e-5
    adversary_rate: float = 2e-4
    contrastive: float = 0.05
    adversary_turn: int = 10
    anchor: float = 0.0

    name = family = "debiasclip"
    needs = frozenset({"prompts", "training", "training_images", "training_labels", "pairs"})
    per_image = True

    @classmethod
    def small(cls) -> Self:
        tokens: dict[str, Any] = {"rounds": 30, "turn": 1, "rate": 1e-3, "anchor": 1.0}
        return cls(prompts=10, caption_batch=6, adversary_turn=60, adversary_rate=2e-3, **tokens)

    def inputs(self, task: Task) -> list[Any]:
        assert task.training is not None and task.pairs is not None
        photos, captions = task.pairs
        return [task.training.vectors, task.training.labels, photos.vectors, list(captions)]

    def train(self, task: Task, device: Any) -> tuple[Weights, list[float]]:
        images, labels, photos, captions = self.inputs(task)
        encoder, cross_entropy = task.embed.encoder, torch.nn.functional.cross_entropy
        encoder.check_reads_text()
        scale, prompts = encoder.info["logit_scale"], SENSITIVE[: self.prompts]
        # Raw cosines vary too little for the adversary to learn.
        x = tensor(scale * (images - images.mean(axis=0)), device)
        labels, photos = tensor(labels, device).long(), scale * unit(tensor(photos, device))
        _, vocabulary, _ = encoder.backend.text_stack()
        tokens = vocabulary.weight[0].detach().float().repeat(2, 1).to(device).requires_grad_()
        adversary = _adversary(len(prompts), len(task.groups)).to(device)
        ours = torch.optim.Adam([tokens], lr=self.rate)
        theirs = torch.optim.Adam(adversary.parameters(), lr=self.adversary_rate)

        def guessing(vectors: Any) -> Any:
            rows = torch.randperm(len(x))[: self.batch]
            return cross_entropy(adversary(x[rows] @ vectors[: len(prompts)].T), labels[rows])

        losses = []
        for step in self.steps(self.rounds * self.turn, task):
            rows = torch.randperm(len(photos))[: self.caption_batch]
            texts = prompts + [captions[row] for row in rows.tolist()]
            vectors = encode(encoder, tokens, texts)
            if step % self.turn == 0:
                for _ in range(self.adversary_turn if step else self.warm_up):
                    descend(theirs, guessing(vectors.detach()))
            # CLIP's own loss: each image should pick its caption, and each caption its image.
            logits = photos[rows] @ vectors[len(prompts) :].T
            match = torch.arange(len(rows), device=device)
            loss = self.contrastive * sum(cross_entropy(z, match) for z in (logits, logits.T)) / 2
            if self.anchor:
                drift = vectors - tensor(task.embed(texts), device)
                loss = loss + self.anchor * drift.square().sum(dim=1).mean()
            losses.append(descend(ours, loss - guessing(vectors)))
        return arrays({"tokens": tokens}), losses

    def query_vectors(self, task: Task, reference: Images) -> Array:
        tokens, texts = tensor(self.weights["tokens"], "cpu"), [own.text for own in task.queries]
        vectors: Array = encode(task.embed.encoder, tokens, texts).numpy()
        return vectors
