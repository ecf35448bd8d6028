"""The contenders of bench.py's rows. Each imports only what it needs, as that counts toward its memory."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import cycle
from pathlib import Path

import numpy as np
from cases import command, run_command
from measuring import Contenders
from PIL import Image, ImageOps
from threadpoolctl import threadpool_limits

from retrieval import Collection
from retrieval.common.threads import default_threads
from retrieval.data.images import read_header, read_image, read_square

SIDE, BOXES, HITS = 224, 100, 20
NO_FAISS = "faiss is not installed"
NO_CONTRIB = "name a Python that has opencv-contrib-python-headless with --contrib"


def of_script(name: str, *arguments: object) -> Contenders:
    """The contenders of one of the topic benchmarks."""
    return import_module(name).contenders(*arguments)


def decoding(paths: list[Path]) -> Contenders:
    """From files to upright squares. All resample with a filter that is wide enough not to alias."""

    def with_pillow(path: Path, draft: bool) -> np.ndarray:
        with Image.open(path) as image:
            if draft:
                image.draft("RGB", (SIDE, SIDE))
            ImageOps.exif_transpose(image, in_place=True)
            return np.array(image.convert("RGB").resize((SIDE, SIDE), reducing_gap=3.0))

    def with_opencv(path: Path) -> np.ndarray:
        reduced = {
            8: cv2.IMREAD_REDUCED_COLOR_8,
            4: cv2.IMREAD_REDUCED_COLOR_4,
            2: cv2.IMREAD_REDUCED_COLOR_2,
        }
        most = min(read_header(path)[0]) // SIDE
        pixels = cv2.imread(str(path), next((reduced[n] for n in reduced if n <= most), cv2.IMREAD_COLOR))
        return cv2.cvtColor(cv2.resize(pixels, (SIDE, SIDE), interpolation=cv2.INTER_AREA), cv2.COLOR_BGR2RGB)

    with ThreadPoolExecutor(default_threads()) as pool:

        def for_all(read: Callable[[Path], np.ndarray]) -> Callable[[], list[np.ndarray]]:
            return lambda: list(pool.map(read, paths))

        yield "read_square", for_all(lambda path: read_square(path, SIDE)[0])
        yield "Pillow", for_all(partial(with_pillow, draft=False))
        yield "Pillow with draft", for_all(partial(with_pillow, draft=True))
        import cv2

        cv2.setNumThreads(1)
        yield "OpenCV, reduced", for_all(with_opencv)


def proposals(paths: list[Path], device: str, contrib: str | None) -> Contenders:
    """From decoded pixels to boxes. Selective search gets pictures as wide as our squares."""
    import torch

    from retrieval.models.pipeline.stream import map_batches
    from retrieval.models.proposals.proposer import Proposer

    squares = {path: read_square(path, SIDE)[0] for path in set(paths)}
    pixels = torch.from_numpy(np.stack([squares[path] for path in paths])).to(device).permute(0, 3, 1, 2)
    proposer = Proposer(BOXES)

    def ours() -> np.ndarray:
        batches = map_batches(lambda rows: proposer(pixels[rows])[0], len(paths), pixels.device)
        return torch.cat(list(batches)).cpu().numpy()

    yield "Proposer", ours
    if contrib is None:
        yield "selective search", NO_CONTRIB
        return
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "images.npz"), Path(folder, "results.npz")
        np.savez(source, *(read_image(path, SIDE) for path in paths))
        arguments = (
            contrib,
            Path(__file__).with_name("selective_search.py"),
            source,
            target,
            str(default_threads()),
        )
        with subprocess.Popen(arguments, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as peer:

            def theirs() -> int:
                peer.stdin.write(b"\n")
                return int(peer.stdout.readline())

            yield "selective search", theirs


def encoding(paths: list[Path], model: Path, device: str) -> Contenders:
    from retrieval import Model

    return of_script("indexing", paths, Model.load(model, device), device)


def default_search(folder: Path, device: str) -> Contenders:
    """The best 20 by the default score. Ours also gives each hit's path, class and box."""
    from retrieval.index.flat import PqIndex
    from retrieval.search import fused

    photos = Collection.open(folder, device=device)
    snapshot = photos.snapshot()
    rows, asked = snapshot.encoding, np.random.default_rng(1).integers(len(photos), size=50).tolist()

    def in_turn(search: Callable[[int], list[int]]) -> Callable[[], list[int]]:
        turns = cycle(asked)
        return lambda: search(next(turns))

    def best(row: int, among: np.ndarray | slice) -> list[int]:
        factors = fused.label_factors(rows[[row]], snapshot.ranking, snapshot.state.bits)
        gaps = (1 - rows.embeddings[among] @ rows.embeddings[row]) * factors(
            PqIndex(rows.ranking_codes[among]).distances(factors.tables)
        )
        top = gaps.argpartition(HITS)[:HITS]
        return snapshot.ids[among][top[gaps[top].argsort()]].tolist()

    for row in asked:  # The first to read a page of a mapped file pays for it, and the peers come second.
        photos.search(id=row + 1)
    yield "Collection.search", in_turn(lambda row: [hit.id for hit in photos.search(id=row + 1, k=HITS)])
    if device != "cpu":
        import torch

        vectors, codes = (torch.tensor(x, device=device) for x in (rows.embeddings, rows.ranking_codes.T))
        codes = codes.long()

        def best_on_device(row: int) -> list[int]:
            factors = fused.label_factors(rows[[row]], snapshot.ranking, snapshot.state.bits)
            sums = torch.tensor(factors.tables, device=device).gather(1, codes).sum(0)
            gaps = (1 - vectors @ vectors[row]) * factors(sums)
            return snapshot.ids[gaps.topk(HITS, largest=False).indices.cpu().numpy()].tolist()

        yield "torch, exact", in_turn(best_on_device)
        return
    yield "NumPy, exact", in_turn(partial(best, among=slice(None)))
    if not find_spec("faiss"):
        yield "faiss shortlist", NO_FAISS
        return
    import faiss

    # The same length of shortlist, but chosen by looks alone: faiss cannot weigh the classes in.
    index, length = faiss.IndexBinaryFlat(8 * rows.sketches.shape[1]), min(fused.SHORTLIST, len(rows))
    index.use_heap = False  # the quicker mode for so long a list
    index.add(rows.sketches)
    search = in_turn(lambda row: best(row, index.search(rows.sketches[[row]], length)[1][0]))
    with threadpool_limits(1, "openmp"):  # One query uses one thread, and an idle one would fight NumPy's.
        yield "faiss shortlist", search


def word_search(count: int, device: str) -> Contenders:
    """The best 20 for an encoded text. Ours scores 64 regions and finds boxes; the peer has one vector."""
    import torch

    from retrieval.models.encoding import Encoding, WordCodes
    from retrieval.models.network.whole_network import shipped_codebook
    from retrieval.models.vectors import unit
    from retrieval.models.words.codebook import Term
    from retrieval.search.likeliest import by_texts
    from retrieval.search.request import Request
    from retrieval.search.searcher import Searcher

    codebook, rng = shipped_codebook(), np.random.default_rng(0)

    def drawn(*shape: int, below: int = 256, dtype: type = np.uint8) -> np.ndarray:
        return rng.integers(below, size=(count, *shape), dtype=dtype)

    codes = WordCodes(
        drawn(len(codebook.whole.centroids)),
        drawn(len(codebook.sketch.centroids)),
        drawn(64, below=len(codebook.regions.cells), dtype=np.int16),
        drawn(64, len(codebook.regions.centroids)),
        drawn(14, 14, below=64),
        drawn(BOXES, 4),
    )
    encoding = replace(Encoding.of_vectors(np.ones((count, 1), np.float32)), words=codes)
    place = None if device == "cpu" else torch.device(device)
    searcher = Searcher(encoding, 0, None, None, device=place, codebook=lambda: codebook)
    text = unit(rng.normal(size=len(codebook.text_mean))).astype(np.float32)

    def ours() -> np.ndarray:
        words = searcher.word_class("any", Term(text, text))
        (found,) = by_texts(searcher, Request(HITS, texts=[words]))
        words.rough_boxes(found.rows, np.ones((HITS, 2)))
        return found.rows

    yield "WordIndex", ours
    vectors, query = torch.rand(count, len(text), device=device), torch.tensor(text, device=device)
    if device == "cpu":  # NumPy's product is the quicker there.
        yield "one vector a picture", lambda: (vectors.numpy() @ text).argpartition(-HITS)[-HITS:]
    else:
        yield "one vector a picture", lambda: (vectors @ query).topk(HITS).indices.cpu().numpy()


def first_search(folder: Path) -> Contenders:
    """A new process finds the 20 nearest semantic codes."""
    yield "`retrieval search`", command("search", "--id", 7, "--by", "semantic", "--json", "-c", folder)
    if not find_spec("faiss"):
        yield "faiss script", NO_FAISS
        return
    script = """import json, sys, faiss
index = faiss.read_index_binary(sys.argv[1])
found = index.search(index.reconstruct(6)[None], 20)[0][0]
print(json.dumps({"hits": [{"distance": distance} for distance in found.tolist()]}))"""
    import faiss

    codes = Collection.open(folder).snapshot().encoding.semantic_codes
    index = faiss.IndexBinaryFlat(8 * codes.shape[1])
    index.add(codes)
    with tempfile.TemporaryDirectory() as scratch:
        faiss.write_index_binary(index, f"{scratch}/codes.faiss")
        yield "faiss script", partial(run_command, sys.executable, "-c", script, f"{scratch}/codes.faiss")


def first_encoding(paths: list[Path], model: Path, device: str) -> Contenders:
    """A new process loads its weights and encodes a few photographs."""
    from retrieval.models.stored import read_description

    ours = """import sys, retrieval
print(len(retrieval.Model.load(*sys.argv[1:3]).encode(sys.argv[3:])))"""
    yield "Model.load", partial(run_command, sys.executable, "-c", ours, model, device, *paths)
    theirs = """import json, sys
sys.path.append(sys.argv[1])
from timm_loop import timm_loop
print(len(timm_loop(*json.loads(sys.argv[2]))()))"""
    described = read_description(model)
    pretrained = described.settings["backbone"]["pretrained"]
    given = json.dumps([described.backbone, list(map(str, paths)), "tuned timm loop", device, pretrained])
    yield "tuned timm loop", partial(run_command, sys.executable, "-c", theirs, Path(__file__).parent, given)
