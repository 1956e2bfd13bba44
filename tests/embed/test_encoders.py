"""Both back ends against stored vectors and direct calls."""

import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from helpers import shared
from models import CLIP, SIGLIP, TINY, copied, needs, pretrained, save_images, save_tiny_clip

import gapdecomp
from gapdecomp import GapDecompError, embed
from gapdecomp.embed import images

real = pytest.mark.xdist_group("siglip")


def assert_stored(ours, path):
    stored = embed.load(shared(path))
    vectors = stored.align(ours.ids)
    assert ((ours.vectors * vectors).sum(axis=1) / np.linalg.norm(vectors, axis=1)).min() >= 0.999
    np.testing.assert_allclose(ours.norms, stored.norms[stored.positions(ours.ids)], rtol=5e-3)
    assert ours.model == stored.model


@real
def test_siglip_reproduces_the_stored_image_vectors():
    known = set(embed.load(shared("data/celeba/siglip.npz")).ids)
    found = images.find(shared("data/celeba/img_align_celeba"))
    some = {key: found[key] for key in sorted(known & found.keys())[:2]}
    assert_stored(pretrained(SIGLIP).images(some), "data/celeba/siglip.npz")


@real
def test_siglip_reproduces_the_stored_caption_vectors_and_predictions():
    captions = gapdecomp.datasets.read_flickr(shared("data/flickr8k")).set_index("id")["captions"]
    path = "data/flickr8k/siglip_captions.npz"
    ids = embed.load(shared(path)).ids[:4]
    assert_stored(pretrained(SIGLIP).texts([captions[i[:-2]][0] for i in ids], ids=ids), path)
    prompts = {1: "a photo of a person with blond hair", 0: "a photo of a person with dark hair"}
    ours = embed.zero_shot(
        embed.load(shared("data/celeba/siglip.npz")), prompts, encoder=pretrained(SIGLIP)
    )
    table = pd.read_csv(shared("data/celeba/zero_shot.csv")).join(ours, on="id")
    decided = abs(table["score_1"] - table["score_0"]) > 1e-4  # the vectors are stored in float16
    assert decided.mean() > 0.98
    assert ((table["prediction"] == table["Blond_Hair"]) == table["correct"])[decided].all()


@real
def test_logits_are_the_models_own(tmp_path):
    encoder = pretrained(SIGLIP)
    from transformers import AutoProcessor

    folder, texts = save_images(tmp_path, 2), ["a colourful blur", "a dog"]
    pictures = [images.decode(path) for path in images.find(folder).values()]
    inputs = AutoProcessor.from_pretrained(SIGLIP[3:])(
        text=texts, images=pictures, padding="max_length", return_tensors="pt"
    )
    ours = embed.zero_shot(encoder.images(folder), dict(enumerate(texts)), encoder=encoder)
    np.testing.assert_allclose(
        ours[["logit_0", "logit_1"]], encoder.backend.module(**inputs).logits_per_image, atol=1e-3
    )
    with pytest.warns(gapdecomp.errors.TruncatedTextWarning, match="1 of the texts"):
        encoder.texts(["dog " * 63, "dog " * 64])


def test_openais_clip_reproduces_the_stored_vectors_and_tells_cooking_from_cleaning(tmp_path):
    encoder, stored = pretrained(CLIP), embed.load(shared("data/stanford40/clip.npz"))
    with zipfile.ZipFile(shared("data/stanford40/housework.zip")) as archive:
        every = sorted(archive.namelist())
        names = every[:: len(every) // 8]
        archive.extractall(tmp_path, names)
    # The stored vectors are of the same photos before they were shrunk.
    cosines = encoder.images(tmp_path).align(names) @ stored.align(every).T
    assert [every[at] for at in cosines.argmax(axis=1)] == names
    assert np.median(cosines.max(axis=1)) > 0.95
    prompts = {1: "a photo of a person cooking", 0: "a photo of a person cleaning"}
    said = embed.zero_shot(stored.select(every), prompts, encoder=encoder)["prediction"]
    cooking = said.index.str.startswith(("cooking", "cutting_vegetables"))
    assert (said == cooking).groupby(cooking).mean().min() > 0.7


def test_an_image_only_model(tmp_path):
    encoder = pretrained("hf:facebook/dinov2-small")
    from transformers import AutoImageProcessor

    ours = encoder.images(save_images(tmp_path, 1))
    inputs = AutoImageProcessor.from_pretrained("facebook/dinov2-small")(
        images.decode(tmp_path / "000.png"), return_tensors="pt"
    )
    np.testing.assert_allclose(
        ours.vectors * ours.norms,
        encoder.backend.module(**inputs).last_hidden_state[:, 0],
        atol=1e-4,
    )
    with pytest.raises(GapDecompError, match="image-only"):
        embed.zero_shot(ours, {"a": "a", "b": "b"}, encoder=encoder)


def test_open_clip_equals_the_direct_call(tmp_path):
    name, model = save_tiny_clip(tmp_path / "model")
    import open_clip
    import torch

    encoder, folder = embed.Encoder(name, batch_size=2), save_images(tmp_path / "images", 5)
    transform, texts = open_clip.image_transform(32, is_train=False), ["a dog", "two cats on a mat"]
    with torch.no_grad():
        pixels = torch.stack(
            [transform(needs("PIL.Image").open(p)) for p in sorted(folder.iterdir())]
        )
        np.testing.assert_allclose(
            encoder.images(folder).vectors, model.encode_image(pixels, normalize=True), atol=1e-6
        )
        np.testing.assert_allclose(
            encoder.texts(texts).vectors,
            model.encode_text(open_clip.tokenize(texts, 24), normalize=True),
            atol=1e-6,
        )
    assert not encoder.backend.module.training
    with pytest.warns(gapdecomp.errors.TruncatedTextWarning, match="1 of the texts"):
        encoder.texts(["dog " * 22, "dog " * 23])


def test_a_checkpoint_file_and_the_options_that_weights_need(tmp_path, tiny):
    import open_clip

    from gapdecomp.embed.backends import _resolve

    (tmp_path / "Tiny.json").write_text(json.dumps(TINY))
    open_clip.add_model_config(tmp_path / "Tiny.json")
    checkpoint = tiny.removeprefix("local-dir:") + "/open_clip_model.safetensors"
    assert (
        embed.Encoder(f"Tiny:{checkpoint}").info["weights"] == embed.Encoder(tiny).info["weights"]
    )
    assert _resolve(open_clip, "ViT-B-32:openai")[1]["force_quick_gelu"]
    assert _resolve(open_clip, "ViT-B-32")[1] == {
        "pretrained": "laion2b_s34b_b79k",
        "force_quick_gelu": False,
    }
    assert _resolve(open_clip, f"ViT-B-16-SigLIP:{checkpoint}")[1]["image_resize_mode"] == "squash"


def test_weights_are_never_random(tmp_path):
    transformers = needs("transformers")
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": TINY}))
    for name in ("ViT-B-16", "ViT-B-32:typo", "ViT-B32:openai", f"local-dir:{tmp_path}"):
        with pytest.raises(gapdecomp.errors.ModelError):
            embed.Encoder(name)
    config = transformers.ViTConfig(
        hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16
    )
    transformers.ViTForImageClassification(config).save_pretrained(tmp_path / "vit")
    transformers.ViTImageProcessor().save_pretrained(tmp_path / "vit")
    folder = save_images(tmp_path / "images", 1)
    first, second = (embed.Encoder(f"hf:{tmp_path / 'vit'}").images(folder) for _ in range(2))
    np.testing.assert_array_equal(first.vectors, second.vectors)  # the absent pooler is not used
    assert first.info["weights"] == second.info["weights"]
    config.num_hidden_layers = 2
    config.save_pretrained(tmp_path / "vit")
    with pytest.raises(GapDecompError, match="would be random"):
        embed.Encoder(f"hf:{tmp_path / 'vit'}")


def test_a_transformers_clip_equals_the_direct_call(tmp_path):
    library, torch = needs("transformers"), needs("torch")
    from gapdecomp.retrieval.methods.debiasclip import encode

    words = [*(f"{c}</w>" for c in "abcdefgh"), "<|startoftext|>", "<|endoftext|>"]
    (tmp_path / "vocab.json").write_text(json.dumps({word: i for i, word in enumerate(words)}))
    (tmp_path / "merges.txt").write_text("#version: 0.2\n")
    tower = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    text = tower | {
        "vocab_size": 10,
        "max_position_embeddings": 12,
        "bos_token_id": 8,
        "eos_token_id": 9,
    }
    model = library.CLIPModel(
        library.CLIPConfig(text_config=text, vision_config=tower, projection_dim=8)
    ).eval()
    tokenizer, processor = (
        library.CLIPTokenizer.from_pretrained(tmp_path),
        library.CLIPImageProcessor(),
    )
    for part in (model, tokenizer, processor):
        part.save_pretrained(tmp_path)
    folder, texts, encoder = (
        save_images(tmp_path / "images", 1),
        ["a b", "c d e f g"],
        embed.Encoder(f"hf:{tmp_path}"),
    )
    pixels = processor(images.decode(folder / "000.png"), return_tensors="pt")
    with torch.no_grad():
        direct = model(**tokenizer(texts, padding=True, return_tensors="pt"), **pixels)
        ours = embed.zero_shot(encoder.images(folder), dict(enumerate(texts)), encoder=encoder)
        np.testing.assert_allclose(ours[["logit_0", "logit_1"]], direct.logits_per_image, atol=1e-4)

        # With two states prepended, the end token is still the one pooled.
        ids = tokenizer(texts[:1], return_tensors="pt")["input_ids"]
        states = model.text_model.embeddings(ids)
        longer = torch.cat([states[:, :2], states], dim=1)
        mask = torch.full((6, 6), -torch.inf).triu(1)[None, None]
        last = model.text_model.encoder(longer, attention_mask=mask).last_hidden_state[0, -1]
        expected = model.text_projection(model.text_model.final_layer_norm(last))
        np.testing.assert_allclose(
            encode(encoder, states[0, :2], texts[:1])[0], expected / expected.norm(), atol=1e-5
        )


@pytest.mark.parametrize(
    ("tower", "changes", "causal"),
    [
        (None, {}, True),
        (None, {"custom_text": True}, True),
        ("text_cfg", {"pool_type": "eos", "eos_id": 49407}, True),
        ("text_cfg", {"no_causal_mask": True}, False),
        ("text_cfg", {"pool_type": "last"}, False),
    ],
)
def test_only_a_causal_tower_is_spared_its_padding(tower, changes, causal, tiny, tmp_path):
    if "eos_id" in changes and not hasattr(needs("open_clip").CLIPTextCfg, "eos_id"):
        pytest.skip("open_clip 3.0 has no such pooling")
    encoder = embed.Encoder(copied(tiny, tmp_path / "copy", tower, **changes), "cpu", batch_size=2)
    texts = ["a dog", "wow!!! !", "dog " * 22, "a", "two cats on a mat"]
    padded = encoder.backend.module.encode_text(needs("open_clip").tokenize(texts, 24), True)
    lengths = []
    tower = getattr(encoder.backend.module, "text", encoder.backend.module)
    tower.transformer.register_forward_pre_hook(lambda _, args: lengths.append(args[0].shape[1]))
    np.testing.assert_allclose(encoder.texts(texts).vectors, padded, atol=1e-6)
    assert lengths == ([6, 24, 8] if causal else [24] * 3)
