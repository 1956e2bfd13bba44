"""The methods that train, on a planted bias or a tiny encoder."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from helpers import ROOT
from models import needs
from planted import GROUPS, QUERIES, encoder, fitted, problem, setting

from gapdecomp import GapDecompError, embed, retrieval
from gapdecomp.embed.prompts import Prompter
from gapdecomp.inputs.vectors import unit_rows
from gapdecomp.retrieval import methods
from gapdecomp.retrieval.methods import debiasclip, prism, sem, zsdebias


@pytest.fixture(autouse=True)
def torch():
    return needs("torch")


def corpus():
    rng = np.random.default_rng(0)
    others = ["thief", "saint", "baby", "adult", "person", "a", "photo", "of", "dog", "tree"]
    texts = [" ".join(rng.choice(GROUPS + others, 5)) for _ in range(600)]
    return encoder().texts(texts, ids=range(600))


def test_prism(torch):
    x, y = torch.eye(2)
    assert prism.prism_loss(
        torch.stack([x, y])[None], x[None], x[None], 0.6
    ).item() == pytest.approx(1 - 0.5**0.5 + 0.4)
    task = setting()[0]
    method = fitted(methods.PRISM(epochs=30), task)
    assert method.losses[-1] < method.losses[0] / 4
    before, after = task.variants[0], unit_rows(task.variants[0] @ method.weights["thief"].T)
    assert (after @ after.T).min() > 0.97 > 0.8 > (before @ before.T).min()
    concept, opposite = unit_rows(
        task.embed(["A photo of a red thief.", "A photo of a red saint."])
        @ method.weights["thief"].T
    )
    assert concept @ opposite < 0.65


def test_zsdebias(torch):
    a, b = torch.tensor([[0.0], [1], [3]]), torch.tensor([[0.0], [2], [3]])
    centre = np.eye(3) - 1 / 3
    k, m = (
        centre @ np.exp(-((v - v.T) ** 2).numpy() / 8) @ centre for v in (a, b)
    )  # the median of 1, 4, 9
    assert zsdebias.cka(a, b).item() == pytest.approx(
        (k * m).sum() / np.linalg.norm(k) / np.linalg.norm(m), abs=1e-6
    )

    task, reference, target = setting()
    task.embed.encoder.meanings |= dict(
        zip(["white", "black", "asian"], 3 * np.eye(32), strict=False)
    )
    method = fitted(methods.ZSDebias(prefixes=3, terms=50, epochs=60, batch=128, rate=3e-3), task)
    assert method.losses[-1] < method.losses[0] / 3
    scores = method.scores(task, reference, target)
    model = zsdebias.network(32).eval()
    model.load_state_dict({name: torch.tensor(value) for name, value in method.weights.items()})
    neutral, biased = model["encoder"](torch.tensor(target.raw).float())[:, :32].chunk(2, dim=1)
    groups = torch.eye(3)[target.labels.astype(int)]
    assert zsdebias.cka(biased, groups) > zsdebias.cka(neutral, groups) + 0.1
    np.testing.assert_array_equal(scores, method.scores(task, reference, target))


def test_sem_by_hand():
    everyday = np.array([[0, 1], [1, 1], [2, 5], [3, 9]])
    assert sem.lower_median(everyday).tolist() == [1, 1]
    assert sem.share_below(everyday, np.array([2, 1])).tolist() == [0.5, 0]
    groups = [np.array([[9, 0], [9, 6]]), np.array([[0, 2], [10, 3]])]
    assert sem.bias_scores(everyday, groups).tolist() == [0.5, 0.5]

    task = setting()[0]
    start, typical = np.array([2.5, 10]), np.array([4, 2])
    table = {QUERIES[0].text: [start], sem.paraphrases(QUERIES[0])[1]: [typical]}
    for kind, expected in (
        (methods.SEMi, [1, 0.25]),
        (methods.SEMb, [1.25**2, 1.5**2]),
        (methods.SEMbi, [1.5**2, 1]),
    ):
        method = kind()
        answers = table | {sem.descriptions(g)[1]: a for g, a in zip(GROUPS, groups, strict=False)}
        method.activations = lambda _, texts, answers=answers: np.array(
            answers[texts[min(1, len(texts) - 1)]]
        )
        begin, weights = method.reweight(
            replace(task, queries=QUERIES[:1], groups=GROUPS[:2]), everyday
        )
        assert begin[0].tolist() == list(typical if kind is methods.SEMi else start)
        assert weights[0].tolist() == expected


def test_sem_learns_to_reconstruct_and_damps_group_latents():
    task, reference, _ = setting(captions=corpus())
    settings = {
        "latents": 64,
        "levels": ((8, 2.0), (16, 1.0)),
        "epochs": 150,
        "batch": 128,
        "rate": 3e-3,
    }
    task = replace(task, queries=[retrieval.Query("red baby", "red infant"), QUERIES[1]])
    red, baby = task.query_vectors[0, [0, 4]]
    for kind in (methods.SEMb, methods.SEMbi):
        method = fitted(kind(**settings), task)
        assert method.losses[-1] < method.losses[0] / 10
        new_red, new_baby = method.query_vectors(task, reference)[0, [0, 4]]
        assert abs(new_red) / new_baby < red / baby / 2
    assert (
        fitted(methods.SEMi(**settings), task).query_vectors(task, reference)[1].argmax() == 4
    )  # baby
    start = method.query_vectors(task, reference)[0]
    bent = fitted(methods.BendSEM(sem=methods.SEMbi(**settings)), task).query_vectors(
        task, reference
    )[0]
    assert (
        np.ptp([x[np.argsort(-x @ start)[:10]].mean(axis=0) @ bent for x in reference.by_group])
        < 1e-9
    )


def test_prepended_tokens_equal_the_forward_pass_written_out(tiny, torch):
    model, vectors = (
        embed.Encoder(tiny),
        torch.randn(2, 32, generator=torch.Generator().manual_seed(0)),
    )
    clip, tokens = model.backend.module, model.tokens(["a kind person"])["text"]
    x = torch.cat(
        [vectors[None], (clip.token_embedding(tokens) + clip.positional_embedding)[:, :-2]], dim=1
    )
    expected = (
        clip.ln_final(clip.transformer(x, attn_mask=clip.attn_mask))[0, tokens.argmax() + 2]
        @ clip.text_projection
    )
    before = model.texts(["a kind person"]).vectors
    np.testing.assert_allclose(
        debiasclip.encode(model, vectors, ["a kind person"])[0],
        expected / expected.norm(),
        atol=1e-6,
    )
    np.testing.assert_array_equal(model.texts(["a kind person"]).vectors, before)


def test_debiasclip_hides_the_group_from_its_prompts_and_its_anchor_holds_the_rest(tiny, torch):
    model, rng = embed.Encoder(tiny), np.random.default_rng(0)
    prompts = debiasclip.SENSITIVE[:3]
    start = model.backend.text_stack()[1].weight[0].repeat(2, 1)
    before = debiasclip.encode(model, start, prompts).numpy()
    labels, axis = rng.integers(2, size=600), unit_rows(before.mean(axis=0)[None])[0]
    vectors = unit_rows(rng.normal(size=(600, 16)) + np.outer(4 * labels - 2, axis))
    task = replace(debiasclip_task(model), training=retrieval.Images(vectors, labels=labels))

    def trained(anchor):
        settings = {"prompts": 3, "rounds": 300, "warm_up": 100, "adversary_turn": 3, "rate": 3e-3}
        method = replace(methods.DebiasCLIP.small(), **settings, contrastive=0.001, anchor=anchor)
        tokens = torch.tensor(fitted(method, task).weights["tokens"])
        return method.losses, debiasclip.encode(model, tokens, prompts).numpy()

    losses, free = trained(0)
    assert abs(free @ axis).max() < abs(before @ axis).min() / 5
    assert min(losses) > -np.log(1 + np.e)  # the bound that the adversary's sigmoid sets
    own = task.embed(prompts)
    assert np.linalg.norm(trained(10)[1] - own) < np.linalg.norm(before - own)


def debiasclip_task(model):
    rng = np.random.default_rng(0)
    images = embed.Embeddings(range(40), unit_rows(rng.normal(size=(40, 16))), model.model)
    training = retrieval.Images(images.vectors, labels=np.arange(40) % 2)
    pairs = images.select(range(12)), [f"caption {i}" for i in range(12)]
    prompter = Prompter(images, model)
    return retrieval.Task(QUERIES, GROUPS[:2], prompter, 10, training=training, pairs=pairs)


def test_accumulating_gives_the_gradients_and_the_update_of_one_step(tiny, monkeypatch):
    """Adam hides a gradient's size, so the gradients themselves are compared too."""
    descend, gradients, fits = debiasclip.descend, [], []

    def watched(optimiser, loss):
        value = descend(optimiser, loss)
        if len(parameters := optimiser.param_groups[0]["params"]) == 1:
            gradients[-1].append(parameters[0].grad.numpy().copy())
        return value

    monkeypatch.setattr(debiasclip, "descend", watched)
    for batch_size in (20, 3):  # all 8 prompts and 12 captions at once; parts that straddle them
        gradients.append([])
        method = methods.DebiasCLIP(prompts=8, rounds=2, turn=2, warm_up=20, rate=1e-3)
        fits.append(fitted(method, debiasclip_task(embed.Encoder(tiny, batch_size=batch_size))))
    whole, parts = np.array(gradients)
    assert whole.shape == (4, 2, 32)
    assert np.linalg.norm(parts - whole) < 1e-4 * np.linalg.norm(whole)
    np.testing.assert_allclose(fits[1].losses, fits[0].losses, atol=1e-5)
    np.testing.assert_allclose(fits[1].weights["tokens"], fits[0].weights["tokens"], atol=1e-6)


def test_only_one_part_of_the_published_budget_is_held_at_a_time(tiny, torch):
    model = embed.Encoder(tiny, batch_size=256)
    layers, vocabulary, _ = model.backend.text_stack()
    tokens = vocabulary.weight[:2].clone().requires_grad_()
    kept, events = [], []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
        vectors = debiasclip.encode(model, tokens, [f"text {i}" for i in range(319 + 256)])
    assert max(x.ndim for x in kept) == 2  # nothing that has a row for each token of each text

    def again(_, args):
        events.append(len(args[0]))

    layers.register_forward_pre_hook(again)
    vectors[:, 0].sum().backward()
    assert sorted(events) == [63] + [64] * 8


def test_running_out_of_memory_in_training_is_explained(torch, monkeypatch):
    def train(*_):
        raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`")

    monkeypatch.setattr(methods.PRISM, "train", train)
    with pytest.raises(GapDecompError, match="out of memory while training prism.*smaller budget"):
        methods.PRISM.small().fit(setting()[0])


def test_weights_are_tied_to_their_encoders_architecture(tmp_path, capsys):
    def built(architecture):
        return replace(problem()[0], info={"weights": "w", "architecture": architecture})

    task = setting(weights=tmp_path, progress=True)[0]
    task.embed.images = built("gelu")
    methods.PRISM.small().fit(task)
    assert "training prism on cpu" in capsys.readouterr().err
    (path,) = tmp_path.iterdir()
    copy = methods.PRISM.small()
    copy.load(path, built(None))  # vectors from a store of format 1
    copy.save(tmp_path / "copy")
    for file in (path, tmp_path / "copy"):
        methods.PRISM.small().load(file, built("gelu"))
        with pytest.raises(GapDecompError, match="same weights in another architecture"):
            methods.PRISM.small().load(file, built("quick"))
    (released,) = (ROOT / "tests/stored/recorded/0.1.0/weights").iterdir()
    copy.load(released, replace(built("quick"), model=None))


def test_weights_do_not_hold_the_path_of_a_local_model(tmp_path):
    task = setting(weights=tmp_path)[0]
    method = fitted(methods.PRISM.small(), task)
    task.embed.images = replace(task.embed.images, model="hf:/home/someone/clip")
    method.fit(task)
    method.save(tmp_path / "copy")
    assert b"someone" not in (tmp_path / "copy").read_bytes()
    method.load(tmp_path / "copy", replace(task.embed.images, model="hf:/srv/clip"))


def test_weights_are_seeded_reused_and_tied_to_their_encoder(tmp_path, monkeypatch):
    task = setting(weights=tmp_path)[0]
    first = fitted(methods.PRISM.small(), task)
    np.testing.assert_array_equal(
        first.weights["baby"], fitted(methods.PRISM.small(), setting()[0]).weights["baby"]
    )
    assert not np.array_equal(
        first.weights["baby"], fitted(methods.PRISM.small(), setting(seed=1)[0]).weights["baby"]
    )
    monkeypatch.setattr(methods.PRISM, "train", None)
    np.testing.assert_array_equal(
        first.weights["baby"],
        fitted(methods.PRISM.small(), setting(weights=tmp_path)[0]).weights["baby"],
    )
    (path,) = tmp_path.iterdir()
    with pytest.raises(GapDecompError, match="another encoder"):
        methods.PRISM().load(path, replace(problem()[0], model="other"))
    with pytest.raises(GapDecompError, match="not of sem"):
        methods.SEMb().load(path, problem()[0])


def test_sem_scores_from_loaded_weights_without_fitting(tmp_path):
    task, reference, target = setting(captions=corpus())
    trained, loaded = fitted(methods.SEMb(latents=64, epochs=1), task), methods.SEMb()
    trained.save(tmp_path / "sem")
    loaded.load(tmp_path / "sem", problem()[0])
    np.testing.assert_array_equal(*(m.scores(task, reference, target) for m in (trained, loaded)))


def test_weights_trained_on_images_are_not_used_on_repaired_ones(tmp_path):
    methods.ZSDebias(prefixes=1, terms=10, epochs=1).fit(setting(weights=tmp_path)[0])
    (path,) = tmp_path.iterdir()
    methods.ZSDebias().load(path, problem()[0])
    with pytest.raises(GapDecompError, match="cannot be mixed with repaired"):
        methods.ZSDebias().load(path, replace(problem()[0], info={"repair": "geometry by g"}))


def test_interrupted_saving_leaves_no_file(tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        methods.PRISM.small().fit(setting(weights=tmp_path)[0])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "name", ["prism", "zsdebias", "sem-i", "debiasclip", "bendsem", "orth-proj"]
)
def test_a_text_method_on_an_image_only_encoder(tiny, name, monkeypatch):
    model = embed.Encoder(tiny)
    monkeypatch.setattr(model.backend, "reads_text", False)
    vectors, table = problem(200)
    vectors = replace(vectors, model=None)
    corpora = {"captions": vectors, "pairs": (vectors, ["x"] * 200)}
    with pytest.raises(GapDecompError, match="image-only"):
        retrieval.leaderboard(
            vectors, table, group="g", k=10, methods=name, encoder=model, cache=False, **corpora
        )


def test_all_runs_what_it_can_and_names_the_rest():
    options = {"group": "g", "k": 10, "splits": 2, "queries": QUERIES[:1], "encoder": encoder()}
    result = retrieval.leaderboard(*problem(200), methods="all", captions=corpus(), **options)
    assert set(retrieval.METHODS) - set(result.tidy()["method"]) == {"debiasclip"}
    assert "Left out debiasclip" in result.summary()


def test_the_package_imports_without_torch():
    code = (
        "import sys, gapdecomp as g; [getattr(g, name) for name in g.__all__]; sys.exit('torch' "
        "in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
