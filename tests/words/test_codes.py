"""The parts of word codes, each against a plain reference."""

import numpy as np
import pytest
import torch
from scipy.cluster.hierarchy import fcluster, linkage

from retrieval import InputError, Model
from retrieval.index.pooled import PooledCodes
from retrieval.models.words.boxes import coverage
from retrieval.models.words.coder import region_vectors
from retrieval.models.words.fitting import sampled
from retrieval.models.words.merging import ward
from retrieval.search import words
from retrieval.search.likeliest import by_texts
from retrieval.search.request import Request
from retrieval.search.searcher import Searcher
from retrieval.training import train

DEVICES = [None, "cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def variance_within(points, regions):
    return sum(((x := points[regions == n]) - x.mean(0)).square().sum() for n in regions.unique())


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("device", DEVICES[1:])
def test_merging_loses_little_more_than_scipy_s_ward(seed, device):
    points = torch.randn(3, 196, 6, generator=torch.Generator().manual_seed(seed))
    for some, regions in zip(points, ward(points.to(device), 64).cpu(), strict=True):
        exact = torch.from_numpy(fcluster(linkage(some, "ward"), 64, "maxclust"))
        assert regions.unique().tolist() == list(range(64))
        assert variance_within(some, regions) < 1.05 * variance_within(some, exact)


@pytest.mark.parametrize("distinct", [1, 3, 64])
@pytest.mark.parametrize("device", DEVICES[1:])
def test_tokens_that_repeat_leave_no_region_empty_and_none_mixed(distinct, device):
    kinds = torch.arange(196) % distinct
    (regions,) = ward(torch.eye(64)[kinds][None].to(device), 64).cpu()
    assert regions.unique().tolist() == list(range(64))
    assert all(len(kinds[regions == n].unique()) == 1 for n in range(64))


def test_a_region_of_one_token_is_that_token_through_the_attention_pool(towers):
    network = towers.model.network.cpu()
    features = network.extract(
        torch.randint(256, (1, 3, 160, 160), generator=torch.Generator().manual_seed(0)).byte()
    )
    tokens = features.coarse[:, :4, :4]
    vectors, layout = region_vectors(network.backbone, features._replace(fine=tokens, coarse=tokens))
    norm, pool = network.backbone.body.norm, network.backbone.body.attn_pool
    alone = pool(tokens.reshape(16, 1, -1).float() * norm.weight + norm.bias)
    torch.testing.assert_close(vectors[0, layout.ravel()], torch.nn.functional.normalize(alone))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("regions", "size", "has_cells"), [(64, 32, True), (7, 0, True), (1, 384, False)])
def test_pooled_codes_equal_the_reference(device, regions, size, has_cells, monkeypatch):
    monkeypatch.setattr("retrieval.index.pooled.LOOKUPS_PER_THREAD", 100)
    rng = np.random.default_rng(size)
    codes, cells = (
        rng.integers(256, size=(300, regions, size), dtype="u1"),
        rng.integers(50, size=(300, regions), dtype="i2"),
    )
    tables = [rng.integers(-99, 99, shape).astype("f4") for shape in (50 if has_cells else 1, (size, 256))]
    expected = (tables[0][cells * has_cells] + tables[1][np.arange(size), codes].sum(2)).max(1)
    index = PooledCodes(codes, cells if has_cells else None, device and torch.device(device))
    for among in (None, np.flatnonzero(rng.random(300) < 0.3), np.empty(0, int)):
        found = torch.as_tensor(index.best(tables, among)).cpu()
        np.testing.assert_array_equal(found, expected if among is None else expected[among])


@pytest.mark.parametrize("device", DEVICES)
def test_stored_codes_give_the_logits_of_the_vectors(towers, device):
    model, paths = Model.load(towers.model.folder, "cpu"), towers.dataset.paths
    exact, term = sampled(model.network.backbone, model.network.proposer, paths), model.codebook.term("red")
    expected = (exact.regions.numpy() @ term.regions).max(1) + exact.whole.numpy() @ term.whole + term.bias
    codes = (
        Model.load(model.folder, device or "cpu")
        .encode(paths * 7, regions=True)
        .words[slice(-len(paths), None)]
    )
    index = words.WordIndex(codes, model.codebook, device and torch.device(device))
    assert abs(index.logits(term) - expected).mean() < 0.05 * expected.std()
    assert np.corrcoef(torch.as_tensor(index.estimates(term)).cpu(), expected)[0, 1] > 0.95


@pytest.mark.parametrize("device", DEVICES)
def test_a_shortlist_gives_the_exact_answer(towers, device, monkeypatch):
    codebook = towers.model.codebook
    # Estimates cannot tell one red square from another, so those are few enough for a shortlist to hold.
    is_red = towers.dataset.with_classes(["red"]).labels[:, 0]
    rows = np.r_[np.resize(np.flatnonzero(is_red), 150), np.resize(np.flatnonzero(~is_red), 1850)]
    encoding = towers.model.encode(towers.dataset.paths, regions=True).searchable(towers.model.thresholds)
    encoding = encoding[np.random.default_rng(0).permutation(rows)]
    searcher = Searcher(
        encoding, 0, None, None, device=device and torch.device(device), codebook=lambda: codebook
    )
    index, terms = searcher.words, codebook.terms(["red", "blue"])

    def answers():
        red, blue = (searcher.word_class(term.text, term) for term in terms)
        asked = (([red], None), ([red, blue], None), ([red], np.arange(2000) % 3 == 0))
        ranked = [
            by_texts(searcher, Request(5, texts=texts, allowed=allowed))[0].rows for texts, allowed in asked
        ]
        return [*ranked, red.mask()]

    exact, logits, scored = answers(), index.logits, []
    monkeypatch.setattr(words, "SHORTLIST", 250)
    monkeypatch.setattr(index, "logits", lambda term, rows: scored.append(len(rows)) or logits(term, rows))
    np.testing.assert_equal(answers(), exact)
    *ranked, filtered = scored
    assert max(ranked) < 400  # of 2,000 rows, or of the 667 that are allowed
    assert filtered < 1500


def test_a_box_covers_its_own_area():
    corners = np.sort(np.random.default_rng(0).random((50, 2, 2)), 1)
    rows, columns = coverage(corners.reshape(50, 4), 14)
    np.testing.assert_allclose(rows.sum(1) * columns.sum(1), np.diff(corners, axis=1).prod(2)[:, 0] * 196)


def test_the_cache_gives_the_same_word_codes_and_only_regions_ask_for_them(towers):
    model, paths = Model.load(towers.model.folder, "cpu"), towers.dataset.paths[:8]
    direct, cached = (model.encode(paths, cache=cache, regions=True) for cache in (False, True))
    np.testing.assert_equal(vars(cached.words), vars(direct.words))
    assert model.encode(paths).words is model.encode(paths, cache=True).words is None


def test_a_codebook_that_cannot_serve_is_refused(towers, quick_config, tmp_path):
    with pytest.raises(InputError, match="not fine-tuned"):
        train(quick_config(tmp_path / "a", *towers.options, "model.finetune=true"))
    with pytest.raises(InputError, match="not a readable codebook"):
        train(quick_config(tmp_path / "b", *towers.options, "model.codebook=absent"))
