"""Small stand-ins for real models, and the real one."""

import functools
import json
import os
import shutil
import zlib

import numpy as np
import pytest

from gapdecomp import embed
from gapdecomp.errors import ModelError

CLIP = "hf-hub:timm/vit_base_patch32_clip_224.openai"
SIGLIP = "hf:google/siglip-base-patch16-224"
TINY = {
    "embed_dim": 16,
    "vision_cfg": {"image_size": 32, "layers": 1, "width": 32, "head_width": 16, "patch_size": 8},
    "text_cfg": {"context_length": 24, "vocab_size": 49408, "width": 32, "heads": 2, "layers": 1},
}


def unavailable(reason):
    """CI installs every extra, and sets this variable so that no test of one can skip unseen."""
    (pytest.fail if os.environ.get("GAPDECOMP_TEST_EXTRAS") else pytest.skip)(reason)


def needs(module):
    try:
        return pytest.importorskip(module)
    except pytest.skip.Exception:
        return unavailable(f"needs {module}, from an optional extra")


def save_tiny_clip(folder, seed=0):
    """A small open_clip model with seeded weights, saved as a user would save a fine-tuned one."""
    open_clip, torch = needs("open_clip"), needs("torch")
    from safetensors.torch import save_file

    torch.manual_seed(seed)
    model = open_clip.CLIP(**TINY).eval()
    folder.mkdir(exist_ok=True)
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": TINY}))
    save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    return f"local-dir:{folder}", model


TOWER = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
VISION = TOWER | {"image_size": 32, "patch_size": 8}
TEXT = TOWER | {
    "vocab_size": 10,
    "max_position_embeddings": 12,
    "bos_token_id": 8,
    "eos_token_id": 9,
    "pad_token_id": 9,
}


def save_transformer(folder, family, head="AutoModel", processor=None, **settings):
    """A small seeded transformers model of ``family``, with a processor and any tokenizer."""
    library, torch = needs("transformers"), needs("torch")
    torch.manual_seed(0)
    config = library.AutoConfig.for_model(family, architectures=[], **settings)
    model = getattr(library, head).from_config(config).eval()
    with torch.no_grad():  # so that no layer is the identity, and no output vanishes
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
        for layer in model.modules():
            if getattr(layer, "padding_idx", None) is not None and hasattr(layer, "weight"):
                layer.weight[layer.padding_idx] = 0  # as training leaves it, and loading makes it
    model.save_pretrained(folder)
    processor = processor or library.ViTImageProcessor(size={"height": 32, "width": 32})
    processor.save_pretrained(folder)
    if hasattr(model, "get_text_features"):
        words = [*(f"{c}</w>" for c in "abcdefgh"), "<|startoftext|>", "<|endoftext|>"]
        vocabulary = {word: i for i, word in enumerate(words)}
        library.CLIPTokenizer(vocab=vocabulary, merges=[]).save_pretrained(folder)
    return f"hf:{folder}", model


def edit_json(path, change):
    """Rewrite a saved configuration, which ``change`` alters in place."""
    settings = json.loads(path.read_text())
    change(settings)
    path.write_text(json.dumps(settings))


def copied(name, folder, tower=None, **changes):
    """The name of a copy of a model, with ``changes`` to the configuration of ``tower``."""
    prefix, _, source = name.partition(":")
    shutil.copytree(source, folder)

    def change(config):
        config = config.get("model_cfg", config)
        config.get(tower, config).update(changes)

    edit_json(folder / ("config.json" if prefix == "hf" else "open_clip_config.json"), change)
    return f"{prefix}:{folder}"


@functools.cache
def pretrained(name):
    needs("transformers")
    try:
        return embed.Encoder(name, "cpu")
    except ModelError as error:
        return unavailable(str(error))


def save_images(folder, count, start=0):
    image = needs("PIL.Image")
    folder.mkdir(exist_ok=True, parents=True)
    for i in range(start, start + count):
        pixels = np.random.default_rng(i).integers(256, size=(6, 8, 3), dtype=np.uint8)
        image.fromarray(pixels).resize((48, 36)).save(folder / f"{i:03d}.png")
    return folder


class WordEncoder:
    """A text is the sum of its words' vectors: those given, or else small fixed random ones."""

    def __init__(self, dimension, meanings=(), model="words"):
        self.dimension, self.meanings, self.model = dimension, dict(meanings), model
        self.info = {"logit_scale": 10.0, "logit_bias": -1.0}

    def word(self, word):
        noise = np.random.default_rng(zlib.crc32(word.encode())).normal(size=self.dimension)
        return self.meanings.get(word, 0.2 * noise / np.sqrt(self.dimension))

    def texts(self, texts, *, ids, **_):
        raw = np.array(
            [sum(map(self.word, text.lower().replace(".", "").split())) for text in texts]
        )
        norms = np.linalg.norm(raw, axis=1)
        return embed.Embeddings(ids, raw / norms[:, None], self.model, norms)
