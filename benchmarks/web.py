"""A feedback round in Chromium, from key to screen, and eight clients at once, with 100,000 images.

    python benchmarks/web.py COLLECTION --work FOLDER [--only rounds clients]

The images are the collection's own, linked many times under new names, and their vectors are its
embeddings, perturbed. No thumbnail is cached when a run starts. The answers follow one class, as the
collection's model found it. What is built is kept in the work folder, so a second run only measures.
"""

import argparse
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx2
import numpy as np
from playwright.sync_api import sync_playwright

from retrieval import Collection
from retrieval.models.vectors import unit

NOISE = 0.5  # the length of what is added to an embedding
PACE = 150  # milliseconds between keys, several times quicker than a person judges
TOKEN = secrets.token_hex()
HEADERS = {"Authorization": f"Bearer {TOKEN}"}
Truth = Callable[[int], bool]

# From the next key: until the new round is painted, and until all its pictures in the window are too.
STOPWATCH = """() => { window.lap = new Promise((resolve) => addEventListener("keydown", async (key) => {
    const room = document.querySelector(".teach");
    const painted = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    await new Promise((done) => new MutationObserver(() => room.ariaBusy === "false" && done())
        .observe(room, {attributeFilter: ["aria-busy"]}));
    await painted();
    const round = performance.now() - key.timeStamp;
    const seen = [...room.querySelectorAll("img")].filter((img) => img.y < innerHeight);
    const late = seen.filter((img) => !img.complete);
    await Promise.all(late.map((img) => img.decode()));
    if (late.length) await painted();
    resolve([round, performance.now() - key.timeStamp]);
}, {once: true, capture: true})); }"""


def build(source: Collection, work: Path, count: int) -> None:
    real = source.get_many(hit.id for hit in source.browse(count=len(source)))
    snapshot, rng = source.snapshot(), np.random.default_rng(0)
    vectors = snapshot.encoding.embeddings[[snapshot.row_of(photo.id) for photo in real]]
    vectors = vectors[np.arange(count) % len(real)]
    vectors = vectors + NOISE * unit(rng.standard_normal(vectors.shape, np.float32))
    (work / "photos").mkdir(parents=True)
    names = [f"{n}.jpg" for n in range(count)]
    for n, name in enumerate(names):
        (work / "photos" / name).symlink_to(real[n % len(real)].path)
    Collection.from_vectors(work / "collection", vectors, names, work / "photos")


@contextmanager
def serving(folder: Path) -> Iterator[str]:
    shutil.rmtree(folder / "searches", ignore_errors=True)
    command = [str(Path(sys.executable).with_name("retrieval")), "serve", "-c", str(folder), "--port", "0"]
    command += ["--token", TOKEN]
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"RETRIEVAL_CACHE": cache}
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
            assert server.stdout
            try:
                yield server.stdout.readline().split()[-1].partition("?")[0]
            finally:
                server.terminate()


def time_rounds(address: str, is_relevant: Truth, first: int, rounds: int) -> None:
    httpx2.post(
        f"{address}api/lessons", json={"name": "timed", "relevant": [first]}, headers=HEADERS, timeout=None
    )
    with sync_playwright() as driver:
        flags = ["--disable-gpu", "--disable-background-networking"]
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.set_default_timeout(120_000)
        page.goto(f"{address}teach?name=timed&token={TOKEN}")
        page.wait_for_selector(".tally p")
        for style in ("eight keys", "one key"):
            laps = []
            for _ in range(rounds):
                page.wait_for_timeout(3 * PACE)
                asked = page.eval_on_selector_all(".questions .tile", "all => all.map(t => +t.dataset.id)")
                keys = ["y" if is_relevant(number) else "n" for number in asked]
                if style == "one key":
                    keys = ["a" if keys.count("y") > len(keys) / 2 else "Enter"]
                for key in keys[:-1]:
                    page.keyboard.press(key)
                    page.wait_for_timeout(PACE)
                page.evaluate(STOPWATCH)
                page.keyboard.press(keys[-1])
                laps.append(page.evaluate("lap"))
            for what, times in zip(("round", "with all pictures"), np.transpose(laps), strict=True):
                print(f"{style}, {what}: median {np.median(times):.0f} ms, slowest {times.max():.0f} ms")


def crowd(address: str, folder: Path, is_relevant: Truth, first: int, rounds: int) -> None:
    """Four clients share one search, and four have their own."""
    names = ["shared"] * 4 + [f"own {n}" for n in range(4)]
    given: dict[str, dict[int, bool]] = {name: {first: True} for name in names}
    for name in given:
        httpx2.post(
            f"{address}api/lessons", json={"name": name, "relevant": [first]}, headers=HEADERS, timeout=None
        )

    def teach(place: int) -> list[int]:
        name, responses = names[place], []
        with httpx2.Client(base_url=address, headers=HEADERS, timeout=None) as client:
            for _ in range(rounds):
                responses.append(client.get("/api/lesson", params={"name": name, "questions": 32}))
                for hit in responses[-1].json()["questions"][place % 4 :: 4]:
                    answer = given[name][hit["id"]] = is_relevant(hit["id"])
                    body = {"relevant" if answer else "irrelevant": [hit["id"]]}
                    responses.append(client.get(hit["thumbnail"]))
                    responses.append(client.post("/api/lesson/labels", params={"name": name}, json=body))
            responses.append(client.get("/api/lesson/estimate", params={"name": name}))
        return [response.status_code for response in responses]

    with ThreadPoolExecutor(len(names)) as pool:
        statuses = np.concatenate(list(pool.map(teach, range(len(names)))))
    saved = Collection.open(folder)
    lost = sum(len(labels.items() - saved.teach(name).labels.items()) for name, labels in given.items())
    print(f"8 clients: {len(statuses):,} requests, {(statuses != 200).sum()} errors")
    print(f"{sum(map(len, given.values())):,} labels, {lost} lost")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("collection", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--only", nargs="*", default=["rounds", "clients"])
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--label", default="dog")
    options = parser.parse_args()
    source, folder = Collection.open(options.collection), options.work / "collection"
    if not folder.exists():
        build(source, options.work, options.images)
    wanted = {hit.id for hit in source.browse(options.label, count=len(source))}
    truth = [hit.id in wanted for hit in source.browse(count=len(source))]
    first = truth.index(True) + 1

    def is_relevant(number: int) -> bool:
        return truth[(number - 1) % len(truth)]

    with serving(folder) as address:
        if "rounds" in options.only:
            time_rounds(address, is_relevant, first, options.rounds)
        if "clients" in options.only:
            crowd(address, folder, is_relevant, first, options.rounds)


if __name__ == "__main__":
    main()
