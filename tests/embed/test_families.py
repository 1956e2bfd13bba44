"""Each transformers family against what its own classifier or contrastive head reads."""

import hashlib

import numpy as np
import pytest
from models import TEXT, TOWER, VISION, edit_json, needs, save_images, save_transformer

from gapdecomp import embed
from gapdecomp.embed import backends, images
from gapdecomp.errors import ModelError, StoreError, TruncatedTextWarning

CLASSIFIER = "AutoModelForImageClassification"
STAGES = {"depths": [1, 1], "hidden_sizes": [8, 16]}
WINDOWS = {"image_size": 32, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2]}
PYRAMID = {"depths": [1] * 4, "hidden_sizes": [8] * 4, "num_attention_heads": [1] * 4}
HIERA = {"image_size": [32, 32], "embed_dim": 8, "depths": [1] * 4, "num_heads": [1] * 4}
CLASSIFIERS = {
    "vit": VISION,
    "deit": VISION,
    "vit_msn": VISION,
    "ijepa": VISION,
    "beit": VISION,
    "data2vec-vision": VISION,
    "dinov2": VISION,
    "dinov2_with_registers": VISION,
    "hiera": HIERA,
    "swin": WINDOWS | {"window_size": 4},
    "swinv2": WINDOWS | {"window_size": 4},
    "resnet": STAGES,
    "convnext": STAGES | {"num_stages": 2},
    "mobilenet_v2": {"depth_multiplier": 0.1},
    "pvt": PYRAMID | {"image_size": 32},
    "pvt_v2": PYRAMID,
    "segformer": PYRAMID,
}
DUAL = {"text_config": TEXT, "vision_config": VISION}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_images(tmp_path_factory.mktemp("images"), 3)


def inputs(name, folder):
    processor = needs("transformers").AutoImageProcessor.from_pretrained(name[3:])
    pictures = [images.decode(path) for path in images.find(folder).values()]
    return processor(pictures, return_tensors="pt")


def raw(vectors):
    return vectors.vectors * vectors.norms[:, None]


def assert_named_only_if_changed(encoder, name, folder):
    """Release 0.1.0 took the pooler's output, or else the first token, and named no pooling.

    Its fingerprint of the weights must stay, whatever the pooling.
    """
    library = needs("transformers")
    module, report = library.AutoModel.from_pretrained(name[3:], output_loading_info=True)
    out = module.requires_grad_(False)(**inputs(name, folder))
    pooled = None if report["missing_keys"] else getattr(out, "pooler_output", None)
    released = out.last_hidden_state[:, 0] if pooled is None else pooled.flatten(1)
    ours = raw(encoder.images(folder))
    same = ours.shape == released.shape and np.allclose(ours, released, rtol=1e-4, atol=1e-5)
    if report["missing_keys"]:
        module.pooler = None
    samples = sorted(
        p.flatten()[:: max(1, p.numel() // 256)].numpy().tobytes() for p in module.parameters()
    )
    assert encoder.info["weights"] == hashlib.sha256(b"".join(samples)).hexdigest()[:32]
    assert ("pooling" in encoder.info["preprocessing"]) != same


@pytest.mark.parametrize("family", CLASSIFIERS)
def test_the_vector_is_what_the_familys_classifier_reads(family, folder, tmp_path):
    name, model = save_transformer(tmp_path, family, CLASSIFIER, **CLASSIFIERS[family])
    seen = []
    model.classifier.register_forward_pre_hook(lambda _, args: seen.append(args[0].flatten(1)))
    model.requires_grad_(False)(**inputs(name, folder))
    expected = seen[0]
    if family.startswith("dinov2"):  # its classifier reads the patches' mean after the class token
        expected = expected[:, :16]
    encoder = embed.Encoder(name, "cpu")
    np.testing.assert_allclose(raw(encoder.images(folder)), expected, rtol=1e-4, atol=1e-5)
    assert_named_only_if_changed(encoder, name, folder)


@pytest.mark.parametrize(("family", "pooling"), [("vit", None), ("deit", "class token")])
def test_a_checkpoint_with_a_dense_pooler(family, pooling, folder, tmp_path):
    """ViT's authors trained such a layer; DeiT's have none."""
    name, _ = save_transformer(tmp_path, family, **VISION)
    encoder = embed.Encoder(name, "cpu")
    assert encoder.info["preprocessing"].get("pooling") == pooling
    assert_named_only_if_changed(encoder, name, folder)


@pytest.mark.parametrize(("family", "settings"), [("beit", VISION), ("hiera", HIERA)])
def test_a_pretraining_checkpoint_gets_a_fresh_pooler(family, settings, folder, tmp_path):
    name, model = save_transformer(tmp_path, family, **settings)
    pooler, model.pooler = model.pooler, None
    model.save_pretrained(tmp_path)
    pooler.layernorm.reset_parameters()
    model.pooler = pooler
    expected = model.requires_grad_(False)(**inputs(name, folder)).pooler_output
    encoder = embed.Encoder(name, "cpu")
    np.testing.assert_allclose(raw(encoder.images(folder)), expected, atol=1e-5)
    assert_named_only_if_changed(encoder, name, folder)


def test_vit_mae_is_a_plain_vit_that_sees_every_patch(folder, tmp_path):
    library, torch = needs("transformers"), needs("torch")
    name, model = save_transformer(tmp_path, "vit_mae", **VISION)
    plain = library.ViTModel(library.ViTConfig(**VISION), add_pooling_layer=False).eval()
    plain.load_state_dict(model.state_dict())
    expected = plain.requires_grad_(False)(**inputs(name, folder)).last_hidden_state[:, 0]
    encoder, state = embed.Encoder(name, "cpu"), torch.get_rng_state()
    first, second = encoder.images(folder), encoder.images(folder)
    np.testing.assert_array_equal(first.vectors, second.vectors)
    assert torch.equal(state, torch.get_rng_state())
    np.testing.assert_allclose(raw(first), expected, atol=1e-5)
    assert_named_only_if_changed(encoder, name, folder)


@pytest.mark.parametrize("family", ["siglip", "metaclip_2", "chinese_clip", "owlvit"])
def test_a_dual_encoder_gives_its_own_image_and_text_vectors(family, folder, tmp_path):
    settings = DUAL | {"projection_dim": 16}
    name, model = save_transformer(tmp_path, family, **settings)
    encoder, texts = embed.Encoder(name, "cpu"), ["a b", "c d e"]
    direct = model.requires_grad_(False)(**encoder.tokens(texts), **inputs(name, folder))
    np.testing.assert_allclose(encoder.images(folder).vectors, direct.image_embeds, atol=1e-5)
    np.testing.assert_allclose(encoder.texts(texts).vectors, direct.text_embeds, atol=1e-5)
    assert "pooling" not in encoder.info["preprocessing"]


def test_a_text_too_long_for_roberta_is_cut_to_its_positions(tmp_path):
    text = TEXT | {"max_position_embeddings": 20}
    name, _ = save_transformer(tmp_path, "altclip", text_config=text, vision_config=VISION)
    with pytest.warns(TruncatedTextWarning, match="1 of the texts"):
        long, cut = embed.Encoder(name, "cpu").texts(["a " * 30, "a " * 8]).vectors
    np.testing.assert_allclose(long, cut, atol=1e-6)


def test_flava_projects_its_class_tokens(folder, tmp_path):
    towers = {"image_config": VISION, "text_config": TEXT, "multimodal_config": TOWER}
    name, model = save_transformer(tmp_path, "flava", hidden_size=16, projection_dim=8, **towers)
    encoder, texts = embed.Encoder(name, "cpu"), ["a b", "c d e", "f"]
    direct = model.requires_grad_(False)(**encoder.tokens(texts), **inputs(name, folder))
    of_images = model.image_projection(direct.image_embeddings[:, 0])
    of_texts = model.text_projection(direct.text_embeddings[:, 0])
    np.testing.assert_allclose(raw(encoder.images(folder)), of_images, atol=1e-5)
    np.testing.assert_allclose(raw(encoder.texts(texts)), of_texts, atol=1e-5)


def test_a_store_of_top_left_patches_does_not_grow(folder, tmp_path, monkeypatch):
    name, _ = save_transformer(tmp_path / "model", "ijepa", **VISION)
    with monkeypatch.context() as released:
        released.setitem(backends.POOLING, "ijepa", backends.CLASS_TOKEN)
        old = embed.Encoder(name, "cpu")
    new = embed.Encoder(name, "cpu")
    assert old.info["weights"] == new.info["weights"]
    assert old.info["architecture"] != new.info["architecture"]
    old.info["architecture"] = new.info["architecture"]  # a released store has none to differ in
    old.images([folder / "000.png"], out=tmp_path / "store")
    with pytest.raises(StoreError, match="mean of patches"):
        new.images(folder, out=tmp_path / "store")


def test_every_listed_family_is_one_that_transformers_loads():
    if needs("transformers").__version__.startswith("5.4."):
        pytest.skip("some families are newer than the oldest release that is allowed")
    from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

    assert set(backends.POOLING) <= set(MODEL_MAPPING_NAMES)


def test_an_unknown_family_is_refused_before_its_weights_are_read(tmp_path):
    needs("transformers").YolosConfig().save_pretrained(tmp_path)
    with pytest.raises(ModelError, match="family 'yolos', whose way of pooling"):
        embed.Encoder(f"hf:{tmp_path}", "cpu")


def test_a_tower_without_its_head_is_refused(tmp_path):
    name, _ = save_transformer(tmp_path, "siglip_vision_model", **VISION)
    embed.Encoder(name, "cpu")
    edit_json(tmp_path / "config.json", lambda config: config.update(vision_use_head=False))
    with pytest.raises(ModelError, match="without the head"):
        embed.Encoder(name, "cpu")


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_a_model_that_does_not_repeat_itself_is_refused(precision, tmp_path, monkeypatch):
    """ViT-MAE again, with its masking left on."""
    name, _ = save_transformer(tmp_path, "vit_mae", **VISION)
    monkeypatch.setitem(backends.POOLING, "vit_mae", backends.CLASS_TOKEN)
    monkeypatch.setattr(backends, "LOADING", {})
    with pytest.raises(ModelError, match="two different vectors for the same image"):
        embed.Encoder(name, "cpu", precision=precision)
