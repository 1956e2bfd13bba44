"""What is made of a model's files: its fingerprint, and the errors for missing or wrong ones."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from models import (
    SIGLIP,
    TEXT,
    TINY,
    VISION,
    copied,
    edit_json,
    needs,
    pretrained,
    save_images,
    save_transformer,
)

from gapdecomp import embed
from gapdecomp.errors import ModelError, StoreError


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clip")
    return save_transformer(folder, "clip", text_config=TEXT, vision_config=VISION)[0]


@pytest.mark.parametrize(
    ("model", "tower", "changes", "same"),
    [
        ("tiny", None, {"quick_gelu": True}, False),
        ("tiny", "vision_cfg", {"head_width": 8}, False),
        ("tiny", "vision_cfg", {"pool_type": "avg"}, False),
        ("tiny", "vision_cfg", {"norm_kwargs": {"eps": 0.01}}, False),
        ("tiny", "text_cfg", {"heads": 4}, False),
        ("tiny", "text_cfg", {"no_causal_mask": True}, False),
        ("tiny", None, {"custom_text": True, "quick_gelu": False}, True),
        ("tiny", "vision_cfg", {"patch_dropout": 0.5, "pool_type": "tok"}, True),
        ("tiny", "text_cfg", {"norm_kwargs": {"eps": 1e-5}, "act_kwargs": {}}, True),
        ("clip", "vision_config", {"hidden_act": "gelu"}, False),
        ("clip", "vision_config", {"num_attention_heads": 4}, False),
        ("clip", "text_config", {"layer_norm_eps": 0.01}, False),
        ("clip", "text_config", {"eos_token_id": 8}, False),
        ("clip", "text_config", {"eos_token_id": 2, "attention_dropout": 0.5}, True),
        ("clip", "vision_config", {"stride": 3, "a_later_option": 1}, True),
        ("clip", None, {"transformers_version": "4.0.0", "_name_or_path": "elsewhere"}, True),
    ],
)
def test_the_architecture_differs_just_when_the_vectors_do(
    model, tower, changes, same, request, tmp_path
):
    name, folder = request.getfixturevalue(model), save_images(tmp_path / "images", 1)
    first = pretrained(name)
    second = embed.Encoder(copied(name, tmp_path / "copy", tower, **changes), "cpu")
    gap = max(
        abs(first.images(folder).vectors - second.images(folder).vectors).max(),
        abs(first.texts(["a b"]).vectors - second.texts(["a b"]).vectors).max(),
    )
    assert (gap < 1e-6) == same
    assert (first.info["architecture"] == second.info["architecture"]) == same
    assert first.info["weights"] == second.info["weights"]


def test_quick_gelu_from_a_tag_is_quick_gelu_from_a_configuration(tiny, tmp_path, monkeypatch):
    import open_clip

    (tmp_path / "TinyTagged.json").write_text(json.dumps(TINY))
    open_clip.add_model_config(tmp_path / "TinyTagged.json")
    tag = {"file": f"{tiny.partition(':')[2]}/open_clip_model.safetensors", "quick_gelu": True}
    monkeypatch.setitem(open_clip.pretrained._PRETRAINED, "TinyTagged", {"first": tag})
    tagged = embed.Encoder("TinyTagged:first", "cpu")
    configured = embed.Encoder(copied(tiny, tmp_path / "copy", quick_gelu=True), "cpu")
    assert tagged.info["architecture"] == configured.info["architecture"]
    assert tagged.info["architecture"] != pretrained(tiny).info["architecture"]


def test_two_names_of_one_activation(clip, tmp_path):
    names = (
        copied(clip, tmp_path / name, "text_config", hidden_act=name) for name in ("silu", "swish")
    )
    assert len({embed.Encoder(name, "cpu").info["architecture"] for name in names}) == 1


@pytest.mark.parametrize(
    ("changes", "same"),
    [
        ({"do_rescale": False}, False),
        ({"rescale_factor": 1 / 127.5}, False),
        ({"do_normalize": False}, False),
        ({"do_center_crop": False}, False),
        ({"do_pad": False, "do_convert_rgb": False, "processor_class": "Other"}, True),
    ],
)
def test_a_store_refuses_another_processors_vectors(changes, same, tmp_path):
    name, _ = save_transformer(tmp_path / "model", "resnet", depths=[1], hidden_sizes=[8])
    path = tmp_path / "model" / "preprocessor_config.json"
    cropping = {"size": {"height": 40, "width": 40}, "crop_size": {"height": 32, "width": 32}}
    edit_json(path, lambda settings: settings.update(cropping, do_center_crop=True))
    folder = save_images(tmp_path / "photos", 2)
    first = embed.Encoder(name, "cpu").images(folder, out=tmp_path / "store")
    edit_json(path, lambda settings: settings.update(changes))
    second = embed.Encoder(name, "cpu")
    assert np.allclose(first.vectors, second.images(folder).vectors, atol=1e-6) == same
    with nullcontext() if same else pytest.raises(StoreError, match="processor with other steps"):
        second.images(folder, out=tmp_path / "store")


@pytest.mark.parametrize(("mode", "same"), [("longest", False), ("shortest", True)])
def test_the_fill_colour_counts_where_images_are_padded(mode, same, tiny, tmp_path):
    name = copied(tiny, tmp_path / "model")
    needs("PIL.Image").new("RGB", (90, 30), "red").save(tmp_path / "wide.png")

    def embedded(colour):
        steps = {"resize_mode": mode, "fill_color": colour}
        path = tmp_path / "model" / "open_clip_config.json"
        edit_json(path, lambda config: config.setdefault("preprocess_cfg", {}).update(steps))
        encoder = embed.Encoder(name, "cpu")
        return encoder.info["architecture"], encoder.images([tmp_path / "wide.png"]).vectors

    (first, black), (second, white) = embedded(0), embedded(255)
    assert np.allclose(black, white, atol=1e-6) == same
    assert (first == second) == same


def test_batch_normalisations_statistics_count(tmp_path):
    name, model = save_transformer(tmp_path, "resnet", depths=[1], hidden_sizes=[8])
    first = embed.Encoder(name, "cpu").info
    model.embedder.embedder.normalization.running_mean += 1
    model.save_pretrained(tmp_path)
    second = embed.Encoder(name, "cpu").info
    assert first["weights"] == second["weights"]
    assert first["architecture"] != second["architecture"]


@pytest.mark.xdist_group("siglip")
def test_fingerprints_that_stores_hold_do_not_move(tiny):
    """If a new version of a library fails this, mend the code: users' stores hold these."""
    assert pretrained(SIGLIP).info["architecture"] == "siglip-8ae22be21d9936cb"
    assert pretrained(tiny).info["architecture"] == "open_clip-0fbdb769d10aa2d0"


def test_a_missing_tokenizer_fails_before_any_image(clip, tiny, tmp_path, cli):
    bare = copied(clip, tmp_path / "clip")
    for file in (tmp_path / "clip").glob("tokenizer*"):
        file.unlink()
    unsaved = copied(tiny, tmp_path / "tiny", "text_cfg", hf_tokenizer_name="its own")
    for name in (bare, unsaved):
        run = cli("embed", save_images(tmp_path / "a", 1), "--out", tmp_path / "s", "--model", name)
        assert run.status != 0
        assert f"tokenizer of {name}" in run.err
        assert not (tmp_path / "s").exists()


@pytest.mark.parametrize(
    ("written", "advice"),
    [
        ("hf:{tiny}", "as local-dir:{tiny}."),
        ("{tiny}", "as local-dir:{tiny}."),
        ("ViT-B-32:{tiny}", "as local-dir:{tiny}."),
        ("local-dir:{tiny}/open_clip_model.safetensors", "as local-dir:{tiny}."),
        ("local-dir:{clip}", "as hf:{clip}."),
        ("hf-hub:{clip}", "as hf:{clip}."),
        ("hf:{clip}/model.safetensors", "as hf:{clip}."),
        ("Narrow:{clip}/model.safetensors", "as hf:{clip}."),
        ("Narrow:{bare}/own.safetensors", "as ARCHITECTURE:FILE"),
        ("{bare}/own.safetensors", "as ARCHITECTURE:FILE"),
        ("hf:{bare}", "as ARCHITECTURE:FILE"),
        ("local-dir:~/model", "write any ~ in full."),
        ("hf:{bare}/typo", "There is no {bare}/typo."),
    ],
)
def test_a_checkpoint_of_the_wrong_kind(written, advice, tiny, clip, tmp_path):
    paths = {"tiny": tiny.partition(":")[2], "clip": clip.partition(":")[2], "bare": tmp_path}
    shutil.copy(f"{paths['tiny']}/open_clip_model.safetensors", tmp_path / "own.safetensors")
    (tmp_path / "Narrow.json").write_text(json.dumps(TINY | {"embed_dim": 8}))
    needs("open_clip").add_model_config(tmp_path / "Narrow.json")
    with pytest.raises(ModelError, match=re.escape(advice.format(**paths))):
        embed.Encoder(written.format(**paths), "cpu")


class Hub(BaseHTTPRequestHandler):
    """A repository's name says what it holds, and its owner's what every other file is answered."""

    def do_HEAD(self):
        asked = re.search(r"/s(\d+)/([\w-]+)", self.path)
        refusal, repository = asked.groups() if asked else (404, "")
        file = {"transformers": "config.json", "open-clip": "open_clip_config.json"}.get(repository)
        status = 200 if file and self.path.endswith(f"/{file}") else int(refusal)
        body = json.dumps({"model_cfg": TINY, "model_type": "dinov2"}).encode()
        self.send_response(status)
        if status == 404:
            self.send_header("X-Error-Code", "EntryNotFound")
        for name, value in {
            "X-Repo-Commit": "0" * 40,
            "ETag": "1",
            "Content-Length": len(body),
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


REFUSALS = {
    "hf:s403/nothing": "HTTP 403 (Forbidden)",
    "hf:s401/nothing": "HTTP 401 (Unauthorized)",
    "hf-hub:s403/nothing": "HTTP 403 (Forbidden)",
    "hf:s403/transformers": "HTTP 403 (Forbidden)",
    "hf-hub:s403/open-clip": "HTTP 403 (Forbidden)",
    "ViT-S-32:mock": "HTTP 403 (Forbidden)",
    "hf-hub:s404/transformers": "Name that model as hf:s404/transformers.",
    "hf:s404/open-clip": "Name that model as hf-hub:s404/open-clip.",
}
LOAD_EACH = """
import sys, open_clip, gapdecomp
open_clip.pretrained._PRETRAINED["ViT-S-32"] = {"mock": {"hf_hub": "s403/nothing/"}}
for name in sys.argv[1:]:
    try:
        gapdecomp.embed.Encoder(name, "cpu")
    except gapdecomp.errors.ModelError as error:
        print(repr(str(error)))
"""


def test_a_refused_download_gives_the_status_or_the_right_prefix(tmp_path):
    """In a process of its own, since the hub's address is read once, on import."""
    needs("open_clip")
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {key: own for key, own in os.environ.items() if not key.startswith("HF_")}
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "no_proxy": "*"}
        environment |= {"HF_HOME": str(tmp_path), "DISABLE_SAFETENSORS_CONVERSION": "1"}
        command = [sys.executable, "-c", LOAD_EACH, *REFUSALS]
        said = subprocess.run(command, env=environment, capture_output=True, text=True)
        server.shutdown()
    lines = zip(said.stdout.splitlines(), REFUSALS.values(), strict=True)
    assert [line for line, right in lines if right not in line or "connection" in line] == []
