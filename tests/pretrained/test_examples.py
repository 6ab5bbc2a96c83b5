"""The examples that load published weights, against the libraries that those were published for."""

import shutil
import subprocess
import sys
from pathlib import Path

import embed_sentences
import generate_text
import numpy as np
import pytest
import sklearn.datasets
import timm
import torch
from huggingface_hub import hf_hub_download, snapshot_download
from PIL import Image
from sentence_transformers import SentenceTransformer
from transformers import AutoModelForCausalLM, AutoTokenizer

import brim

EXAMPLES = Path(__file__).parents[2] / "examples"
CLASSIFY_PHOTO = Path(brim.__file__).parents[2] / "bin/classify_photo"
PHOTOS = Path(sklearn.datasets.__file__).parent / "images"
RESNET, MINILM, GPT2 = "timm/resnet18.a1_in1k", "sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilgpt2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def error_of(actual, expected):
    """As a share of the output's range."""
    assert actual.shape == expected.shape
    error = np.abs(np.asarray(actual) - np.asarray(expected)).max() / np.ptp(np.asarray(expected))
    print(f"error: {error:.1e}")
    return error


def output_of(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.fixture(scope="module")
def timm_scores():
    net = timm.create_model(f"hf-hub:{RESNET}", pretrained=True).eval()
    preprocess = timm.data.create_transform(**timm.data.resolve_model_data_config(net))

    def scores(path):
        with Image.open(path) as photo:
            return net(preprocess(photo.convert("RGB"))[None])[0].detach()

    return scores


@pytest.mark.parametrize(
    ("name", "edit", "suffix"),
    [
        ("flower.jpg", None, ".jpg"),
        ("china.jpg", None, ".jpg"),
        ("china.jpg", lambda photo: photo.rotate(90, expand=True), ".jpg"),
        ("china.jpg", lambda photo: photo.crop((100, 100, 301, 250)).convert("L"), ".png"),
    ],
)
def test_resnet_from_a_folder(name, edit, suffix, timm_scores, tmp_path):
    shutil.copy(hf_hub_download(RESNET, "model.safetensors"), tmp_path)
    path = PHOTOS / name
    if edit:
        with Image.open(path) as photo:
            edit(photo).save(path := tmp_path / f"photo{suffix}")
    (tmp_path / "labels.txt").write_text("".join(f"kind {i}\n" for i in range(1000)))
    shown = output_of(CLASSIFY_PHOTO, tmp_path, path, tmp_path / "labels.txt", tmp_path / "scores.npy")
    expected = timm_scores(path)
    assert error_of(np.load(tmp_path / "scores.npy"), expected) < 1e-4
    assert shown.splitlines()[0].endswith(f"kind {expected.argmax()}")


def test_resnet_by_name_on_a_jpeg(timm_scores):
    lines = output_of(CLASSIFY_PHOTO, RESNET, PHOTOS / "china.jpg").splitlines()
    assert [int(line.split()[2]) for line in lines] == timm_scores(PHOTOS / "china.jpg").topk(5).indices.tolist()


def test_minilm():
    reference = SentenceTransformer(MINILM, device="cpu")
    net, tokenizer = embed_sentences.load(MINILM)
    for sentences in (["One sentence."], ["A cat sleeps.", "", "Ünïcode 猫!", "It goes on, and it is cut off. " * 50]):
        assert error_of(embed_sentences.embed(net, tokenizer, sentences), reference.encode(sentences)) < 1e-4
    similarity = reference.similarity(*reference.encode(["A cat", "A kitten"])).item()
    assert (
        output_of(sys.executable, EXAMPLES / "embed_sentences.py", "A cat", "A kitten").split()[3]
        == f"{similarity:.3f}"
    )


def test_gpt2():
    reference, their_tokenizer = AutoModelForCausalLM.from_pretrained(GPT2), AutoTokenizer.from_pretrained(GPT2)
    net, tokenizer = generate_text.load(GPT2)
    for text in ("Once upon a time, a small framework", "In 1969, the first people to walk on the Moon were"):
        prompt = their_tokenizer(text, return_tensors="pt")
        expected = reference.generate(
            **prompt, max_new_tokens=30, do_sample=False, output_logits=True, return_dict_in_generate=True
        )
        steps = generate_text.generate(net, tokenizer.encode(text).ids, 30)
        first = next(steps)
        with brim.Profile() as profile:
            tokens, scores = zip(first, *steps, strict=True)
        assert list(tokens) == expected.sequences[0, prompt.input_ids.shape[1] :].tolist()
        assert len(tokens) == 30
        assert error_of(brim.stack(scores), torch.cat(expected.logits)) < 1e-4
        assert len(profile.plans()) == 1  # so no weight is packed again either
    assert net._hybrid._cache.trace_count == 1
    shown = output_of(sys.executable, EXAMPLES / "generate_text.py", text)
    assert shown == their_tokenizer.decode(expected.sequences[0]) + "\n"


@pytest.fixture(scope="module")
def smollm(tmp_path_factory):
    """Runs the example on some tokens. Comes with the model in its own library, and a text's tokens."""
    folder = snapshot_download(SMOLLM, allow_patterns=["*.json", "model.safetensors"])
    path = tmp_path_factory.mktemp("smollm") / "tokens.npy"

    def run(tokens, *arguments):
        np.save(path, tokens)
        return output_of(CLASSIFY_PHOTO.with_name("smollm"), folder, path, *arguments).split()

    tokens = AutoTokenizer.from_pretrained(folder)((EXAMPLES.parent / "docs/tensors.md").read_text())["input_ids"]
    return run, AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32), torch.tensor([tokens])


def test_smollm_writes_the_tokens_that_its_library_does(smollm):
    run, theirs, tokens = smollm
    expected = theirs.generate(tokens[:, :40], max_new_tokens=32, do_sample=False, eos_token_id=None)[0, 40:]
    assert list(map(int, run(tokens[:, :40], "float32", "32"))) == expected.tolist()


@pytest.mark.parametrize(("weights", "rise"), [("float32", 1e-4), ("bfloat16", 0.01), ("8", 0.01), ("4", 0.25)])
def test_smollm_keeps_its_perplexity(smollm, weights, rise):
    run, theirs, tokens = smollm
    with torch.no_grad():
        expected = theirs(tokens[:, :513], labels=tokens[:, :513]).loss.exp().item()
    assert float(run(tokens[:, :513], weights, "perplexity")[0]) == pytest.approx(expected, rel=rise)
