import json

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from torch import nn

from retrieval import InputError
from retrieval.models.network import hub
from retrieval.models.network.whole_network import shipped_codebook
from retrieval.models.words import text
from retrieval.models.words.spelling import plain_text

WIDTH, LENGTH, WORDS = 128, 8, ["<pad>", "<eos>", "<unk>", "a", "red", "car"]
NAMES = {
    "self_attn": "attn",
    "linear1": "mlp.c_fc",
    "linear2": "mlp.c_proj",
    "norm1": "ln_1",
    "norm2": "ln_2",
}


@pytest.fixture
def reference(tmp_path, monkeypatch):
    """A small tower from torch's own layers, whose files take the place of SigLIP 2's."""
    torch.manual_seed(0)
    options = {
        "activation": nn.GELU("tanh").forward,
        "layer_norm_eps": 1e-6,
        "batch_first": True,
        "norm_first": True,
    }
    blocks = nn.Sequential(*(nn.TransformerEncoderLayer(WIDTH, 2, 200, 0, **options) for _ in range(2)))
    parts = nn.ModuleDict(
        {
            "token_embedding": nn.Embedding(len(WORDS), WIDTH),
            "ln_final": nn.LayerNorm(WIDTH, 1e-6),
            "text_projection": nn.Linear(WIDTH, 16),
        }
    )
    for parameter in (*blocks.parameters(), *parts.parameters()):
        parameter.requires_grad_(False).add_(0.1 * torch.randn_like(parameter))
    weights = parts.state_dict() | {"positional_embedding": torch.randn(LENGTH, WIDTH)}
    for name, values in blocks.state_dict().items():
        layer, part, rest = name.split(".", 2)
        weights[f"transformer.resblocks.{layer}.{NAMES[part]}.{rest}"] = values
    save_file({f"text.{name}": x.numpy() for name, x in weights.items()}, tmp_path / "weights")
    end = [{"Sequence": {"id": "A", "type_id": 0}}, {"SpecialToken": {"id": "<eos>", "type_id": 0}}]
    special = {"<eos>": {"id": "<eos>", "ids": [1], "tokens": ["<eos>"]}}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": end,
            "pair": [*end, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": special,
        },
        "model": {"type": "WordLevel", "vocab": {x: n for n, x in enumerate(WORDS)}, "unk_token": "<unk>"},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    monkeypatch.setattr(
        text, "fetch", lambda _, at, name: hub.WeightsFile(tmp_path / (name or "weights"), at)
    )

    def encode(ids):
        tokens = parts["token_embedding"](torch.tensor(ids)) + weights["positional_embedding"]
        return nn.functional.normalize(parts["text_projection"](parts["ln_final"](blocks(tokens))[:, -1]))

    return text.text_tower.__wrapped__(), encode


def test_the_tower_equals_torch_s_layers(reference):
    tower, encode = reference
    vectors, lengths = tower(["A red car!", "car"] * 5)
    np.testing.assert_allclose(
        vectors, encode([[3, 4, 5, 1, 0, 0, 0, 0], [5, 1, 0, 0, 0, 0, 0, 0]] * 5), atol=1e-5
    )
    assert lengths.tolist() == [3, 1] * 5


def test_text_past_the_length_of_the_tower_is_refused(reference):
    assert len(reference[0].tokens("car " * (LENGTH - 1))) == LENGTH
    with pytest.raises(InputError, match="has 9 tokens, and the model reads 8"):
        reference[0](["car " * LENGTH])


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("  A Red\tcar. ", "a red car"),
        ("“child’s T-shirt”", "childs t shirt"),
        ("Cafe\u0301", "café"),
        ("ＤＯＧ．", "dog"),
        ("<eos>", "eos"),
        ("赤い車。", "赤い車"),
    ],
)
def test_text_is_read_as_people_type_it(typed, plain):
    assert plain_text(typed) == plain


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("", "no word"),
        (" ?! ", "no word"),
        ("a" * 2001, "too long"),
        ("caf\udce9", "UTF-8"),
        (7, "must be text"),
    ],
)
def test_what_is_no_text_is_refused(typed, message):
    with pytest.raises(InputError, match=message):
        plain_text(typed)


def test_the_size_is_told_before_the_download_and_a_failure_says_what_to_do(monkeypatch, tmp_path, caplog):
    def offline(*_, **__):
        raise ConnectionError("no network")

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(InputError, match=r"no network.*\n.*HF_HOME"):
        text.text_tower.__wrapped__()
    assert "1.5 GB" in caplog.text


@pytest.mark.skipif(
    not any(hub.cached_files(hub.SIGLIP2, name="tokenizer.json")), reason="SigLIP 2 is not downloaded"
)
def test_the_real_tower_reads_other_languages_and_tells_things_from_scenes():
    texts = ["dog", "bicycle", "beach", "Hund", "vélo", "海滩", "a man rides a horse along the shore"]
    terms = shipped_codebook().terms(texts)
    vectors = np.array([term.whole / np.linalg.norm(term.whole) for term in terms])
    assert (vectors[3:6] @ vectors[:3].T).argmax(1).tolist() == [0, 1, 2]
    by_whole = [np.linalg.norm(term.whole) > np.linalg.norm(term.regions) for term in terms]
    assert by_whole == [False, False, True, False, False, True, True]
