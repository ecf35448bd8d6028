"""How well copies are found, beside perceptual hashes and a threshold on embeddings.

    python benchmarks/duplicates.py copies WORK PHOTOS... --edits EDITS.py  # 500 edited copies among them
    python benchmarks/duplicates.py lookalikes WORK PHOTOS...               # what must not be grouped
    python benchmarks/duplicates.py speed WORK PHOTOS... --edits EDITS.py   # at 12 megapixels
    python benchmarks/duplicates.py crowd WORK PHOTOS...                    # one large group

EDITS.py has `write_copies(paths, folder, seed)`, which gives {copy's name: (original, edit's name)}.
The peers need `pip install imagehash pdqhash`.
"""

import argparse
import json
import random
import runpy
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations, islice
from pathlib import Path

import numpy as np
from generated import kept
from lookalikes import FAMILIES
from measuring import duration, once, print_header, print_row
from PIL import Image, ImageOps

from retrieval import Collection
from retrieval.data.files.finding import list_pictures
from retrieval.data.images import content_digest
from retrieval.models.vectors import unit
from retrieval.search.duplicates.finder import Files, Finder
from retrieval.search.duplicates.verdicts import FILE, with_verdicts
from retrieval.search.duplicates.verifier import Verifier

COPIES, FAMILY = 500, 16


def copies(options: argparse.Namespace, photographs: list[Path]) -> None:
    work, record = options.work, options.work / "copies.json"
    if not record.exists():
        write_copies = runpy.run_path(str(options.edits))["write_copies"]
        made = write_copies(random.Random(0).sample(photographs, COPIES), work / "copies", 0)
        record.write_text(json.dumps({name: (str(path), edit) for name, (path, edit) in made.items()}))
    place, folders = work / f"{options.model or 'photos'}.collection", [*options.photos, work / "copies"]
    photos = Collection.open(place) if place.exists() else Collection.create(place, options.model)
    if len(photos) < len(photographs) + COPIES:
        start = time.process_time()
        print(f"Indexed {photos.add(*folders).added} in {duration(time.process_time() - start)} of a core.")
    (place / FILE).unlink(missing_ok=True)
    for run in ("first", "second"):
        start, (seconds, groups) = time.process_time(), once(photos.duplicates, folders)
        print(
            f"The {run} run took {duration(seconds)}, and {duration(time.process_time() - start)} of a core."
        )
    hits = photos.browse(count=len(photos), folder=folders)
    places = {hit.path: at for at, hit in enumerate(hits)}
    made = {
        (places[path], places[str(work / "copies" / x)]): y
        for x, (path, y) in json.loads(record.read_text()).items()
    }
    edits = {(min(pair), max(pair)): edit for pair, edit in made.items()}
    kinds = list(dict.fromkeys(edits.values()))

    def report(name: str, pairs: set[tuple[int, int]]) -> None:
        found = defaultdict(list)
        for pair, edit in edits.items():
            found[edit].append(pair in pairs)
        right = len(pairs & edits.keys())
        shares = (f"{np.mean(found[kind]):.2f}" for kind in kinds)
        print_row(name, f"{right / len(edits):.3f}", f"{right / max(1, len(pairs)):.3f}", *shares)

    print_header("", "Recall", "Precision", *kinds)
    ours = {
        pair for group in groups for pair in combinations(sorted(places[x.path] for x in group.images), 2)
    }
    report("Ours", ours)
    vectors = photos.snapshot().encoding.embeddings[photos.snapshot().rows_of([hit.id for hit in hits])]
    for name, distances in peers([hit.path for hit in hits], vectors) if options.peers else ():
        report(name, best_pairs(distances, edits))
    originals, keepers = (
        {original for original, _ in made},
        {places[group.images[0].path] for group in groups},
    )
    wrong = [edit for (_, copy), edit in made.items() if copy in keepers]
    print(f"\nThe original is kept in {len(keepers & originals)} of {len(groups)} groups.")
    print("Kept instead:", *sorted(wrong))
    for title, pairs in (("False", ours - edits.keys()), ("Missed", edits.keys() - ours)):
        for pair in sorted(pairs):
            print(title, edits.get(pair, ""), *(hits[at].path for at in pair))


def peers(paths: list[str], vectors: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """(n, n) distances. A hash is also given its best of the eight turns and mirror images."""
    import imagehash
    import pdqhash

    def turns(image: Image.Image) -> list[Image.Image]:
        return [
            x.rotate(angle, expand=True)
            for x in (image, ImageOps.mirror(image))
            for angle in range(0, 360, 90)
        ]

    hashes = defaultdict(list)
    for path in paths:
        image = Image.open(path).convert("RGB")
        small = image.convert("L").resize((32, 32), Image.Resampling.LANCZOS)  # as phash itself does first
        hashes["pHash"].append([imagehash.phash(x).hash.ravel() for x in turns(small)])
        hashes["PDQ"].append(pdqhash.compute_dihedral(np.array(image))[0])
    for name, bits in hashes.items():
        signs = 2 * np.array(bits, np.float32).swapaxes(0, 1) - 1
        yield name, -signs[0] @ signs[0].T
        best = (signs @ signs[0].T).max(0)
        yield f"{name}, in eight turns", -np.maximum(best, best.T)
    yield "Cosine of embeddings", -vectors @ vectors.T


def best_pairs(distances: np.ndarray, true: dict[tuple[int, int], str]) -> set[tuple[int, int]]:
    """The pairs within the threshold that has the best F1 on these very pairs."""
    first, second = np.triu_indices(len(distances), 1)
    order = distances[first, second].argsort(kind="stable")[: 20 * len(true)]
    pairs = list(zip(first[order].tolist(), second[order].tolist(), strict=True))
    scores = np.cumsum([pair in true for pair in pairs]) / (np.arange(len(pairs)) + 1 + len(true))
    is_last = np.diff(distances[first[order], second[order]], append=-np.inf) > 0
    return set(pairs[: (scores * is_last).argmax() + 1])


def lookalikes(options: argparse.Namespace, photographs: list[Path]) -> None:
    """Every pair of a family is verified, whatever a model would have shortlisted."""
    print_header("Family", "Pairs", "Aligned", "Taken for copies", "Copies at JPEG quality 50 found")
    for family in FAMILIES:
        sets, size = (12, 3) if family.__name__ in ("tripod", "desktops") else (1, FAMILY)
        paths, pairs, saved_again = [], [], []
        for number in range(sets):
            start = len(paths)
            for picture in islice(family(random.Random(f"{options.seed} {number}"), photographs), size):
                paths.append(options.work / f"{family.__name__}-{len(paths)}.jpg")
                picture.save(paths[-1], quality=85)
            pairs += combinations(range(start, len(paths)), 2)
        for place in range(4):
            saved_again.append((place, len(paths)))
            paths.append(options.work / f"{family.__name__}-{place}-again.jpg")
            Image.open(paths[place]).save(paths[-1], quality=50)
        false, true = verify(options.work, paths, pairs, saved_again)
        found = [sum(bool(x and x.relation == "copies") for x in verdicts) for verdicts in (false, true)]
        print_row(family.__name__, len(pairs), sum(map(bool, false)), found[0], f"{found[1]} of {len(true)}")


def verify(work: Path, paths: list[Path], *lists: list[tuple[int, int]]) -> list[list]:
    def judge(store):
        verifier = Verifier(digests_of(paths), lambda place: [str(paths[place])], store, False)
        verifier.read_new()
        return [verifier.verdicts(pairs) for pairs in lists]

    (work / FILE).unlink(missing_ok=True)
    return with_verdicts(work, judge)


def digests_of(paths: list[Path]) -> list[bytes]:
    return [bytes.fromhex(content_digest(path)) for path in paths]


def enlarged(work: Path, photographs: list[Path], edits: Path) -> Path:
    """Photographs at 12 megapixels, with a sensor's grain, and as large a share of copies as in `copies`."""

    def make(folder: Path) -> None:
        grain = np.random.default_rng(0).integers(12, size=(3024, 4032, 1), dtype=np.uint8)
        for number, path in enumerate(photographs[:24]):
            pixels = np.array(Image.open(path).convert("RGB").resize((4032, 3024), Image.Resampling.BILINEAR))
            Image.fromarray(pixels.clip(max=243) + grain).save(folder / f"{number}.jpg", quality=90)
        runpy.run_path(str(edits))["write_copies"](sorted(folder.iterdir())[:10], folder, 0)

    return kept(work / "large", make)


def speed(options: argparse.Namespace, photographs: list[Path]) -> None:
    """The model is loaded beforehand. Only the cold run counts the loading of libraries and kernels."""
    folder = enlarged(options.work, photographs, options.edits)
    print_header("Run", "Files", "Indexing", "Finding copies", "Share", "Groups")
    with tempfile.TemporaryDirectory() as scratch:
        model = Collection.create(Path(scratch, "model"), options.model).model
        model.encode(photographs[:2])
        seconds, report = once((photos := Collection.create(Path(scratch, "photos"), model)).add, folder)
        for run in ("cold", "warm", "warm"):
            (photos.folder / FILE).unlink(missing_ok=True)
            finding, groups = once(photos.duplicates)
            print_row(
                run, report.total, *map(duration, (seconds, finding)), f"{finding / seconds:.2f}", len(groups)
            )


def crowd(options: argparse.Namespace, photographs: list[Path]) -> None:
    """Files of one photograph that all differ in their bytes, with generated vectors that lie close."""
    picture, rng, paths = Image.open(photographs[0]).convert("RGB"), np.random.default_rng(0), []
    print_header("Copies", "Groups", "The largest", "Time of a core", "For each copy")
    for count in (options.count // 10, options.count):
        for number in range(len(paths), count):
            paths.append(options.work / f"{number}.jpg")
            smaller = ImageOps.contain(picture, (int(rng.integers(120, 200)),) * 2)
            smaller.save(paths[-1], quality=int(rng.integers(60, 95)), comment=str(number))
        vectors = unit(1 + 0.1 * rng.normal(size=(count, 256)))
        files = Files([*map(str, paths)], digests_of(paths), vectors, np.arange(count))
        (options.work / FILE).unlink(missing_ok=True)
        start = time.process_time()
        groups = with_verdicts(options.work, lambda store, files=files: Finder(files, store).groups())
        seconds = time.process_time() - start
        print_row(
            f"{count:,}", len(groups), f"{len(groups[0]):,}", duration(seconds), duration(seconds / count)
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    jobs = {job.__name__: job for job in (copies, lookalikes, speed, crowd)}
    parser.add_argument("job", choices=jobs)
    parser.add_argument("work", type=lambda name: Path(name).absolute())
    parser.add_argument("photos", type=lambda name: Path(name).absolute(), nargs="+")
    parser.add_argument("--edits", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--peers", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=10_000)
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    jobs[options.job](
        options, [x for folder in options.photos for x in sorted(map(Path, list_pictures(folder)))]
    )


if __name__ == "__main__":
    main()
