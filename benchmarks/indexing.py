"""`retrieval index` beside timm loops on the same backbone, each timed from its command's start to its end.

    python benchmarks/indexing.py [PHOTOS] [--count 1000] [--large 200] [--model DIR] [--device cuda]

The 12-megapixel JPEGs are the same photographs enlarged, with grain for a camera's file size. Without PHOTOS,
they are generated scenes. Where there are too few, they are repeated, with a number after the end of each.
"""

import argparse
import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
from cases import RETRIEVAL, run_command
from generated import kept, photographs
from measuring import Contenders, in_new_process, once, print_header, print_row
from PIL import Image

from retrieval.common.files import cache_folder
from retrieval.common.threads import default_threads
from retrieval.models.stored import locate_model, read_description

LARGE = 4000, 3000
SCENES, DISTINCT_LARGE = 160, 200


def random_model(device, backbone="convnext_tiny"):
    """A default model on seeded random weights. It is as fast as a trained one, with no download."""
    import torch
    from omegaconf import OmegaConf

    from retrieval import Model
    from retrieval.models.network.whole_network import Network, shipped_codebook
    from retrieval.models.ranking import Ranking
    from retrieval.models.words.coder import WordCoder
    from retrieval.settings import configure

    torch.manual_seed(0)
    settings = OmegaConf.to_container(
        configure("train", f"model/backbone={backbone}", "model.backbone.pretrained=false").model
    )
    network = Network(settings, classes=20).requires_grad_(False)
    if backbone == "siglip2":
        network.words = WordCoder(shipped_codebook())
    for name, parameter in network.backbone.named_parameters():
        if name.endswith("gamma"):  # As timm starts them, the blocks add nothing, and would hide an error.
            parameter.fill_(0.2)
    return Model(network.to(device), [f"class{number}" for number in range(20)], Ranking(), ())


def contenders(paths, model, device) -> Contenders:
    """In this process, and so without start-up or the collection."""
    from timm_loop import VARIANTS, timm_loop

    yield "Model.encode", partial(model.encode, paths)
    for variant in VARIANTS:
        yield (
            variant,
            timm_loop(model.network.backbone.architecture, paths, variant, device, pretrained=False),
        )


def copy(paths, count, folder):
    for number, path in zip(range(count), cycle(paths)):
        ending = b"%d" % number if number >= len(paths) else b""
        (folder / f"{number:06}.jpg").write_bytes(Path(path).read_bytes() + ending)


def enlarge(paths, count, folder):
    grain = np.random.default_rng(0).integers(14, size=(*LARGE[::-1], 1), dtype=np.uint8)

    def enlarged(number, path):
        pixels = np.array(Image.open(path).convert("RGB").resize(LARGE, Image.Resampling.BILINEAR))
        Image.fromarray(pixels - pixels // 16 + grain).save(large := f"{scratch}/{number}.jpg", quality=92)
        return large

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(default_threads()) as pool:
        copy(list(pool.map(enlarged, range(min(count, DISTINCT_LARGE)), paths)), count, folder)


def prepared(work, photos, make, count):
    """A folder of `count` JPEGs, which is kept for later runs."""
    paths = sorted(photos.glob("*.jpg")) if photos else photographs(work, SCENES)
    return kept(work / f"{paths[0].parent.name}-{make.__name__}-{count}", partial(make, paths, count))


def saved_random_model(work, backbone="convnext_tiny"):
    return kept(work / f"random-{backbone}", partial(in_new_process, _save_random_model, backbone))


def _save_random_model(backbone, folder):
    random_model("cpu", backbone).save(folder)


def index(folder, model, device):
    with tempfile.TemporaryDirectory() as place:
        options = "--collection", Path(place) / "collection", "--model", model, "--device", device, "--json"
        finished = run_command(*RETRIEVAL, "index", folder, *options)
    return json.loads(finished.output)["added"], finished.peak


def loop(folder, model, device, variant):
    script, described = Path(__file__).with_name("timm_loop.py"), read_description(model)
    # SigLIP 2's image tower would be a second download. Random weights take as long, and load sooner.
    is_pretrained = described.settings["backbone"]["pretrained"] and "siglip" not in described.backbone
    random = [] if is_pretrained else ["random"]
    finished = run_command(sys.executable, script, described.backbone, folder, variant, device, *random)
    return int(finished.output), finished.peak


def main():
    from timm_loop import VARIANTS

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", type=Path, nargs="?")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--large", type=int, default=200, help="how many 12-megapixel JPEGs")
    parser.add_argument("--model", type=locate_model, default=locate_model(None))
    parser.add_argument(
        "--random-weights",
        nargs="?",
        const="convnext_tiny",
        metavar="BACKBONE",
        help="seeded; needs no download",
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--peers", nargs="*", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--work", type=Path, default=cache_folder("benchmarks"))
    options = parser.parse_args()
    model = (
        saved_random_model(options.work, options.random_weights) if options.random_weights else options.model
    )
    runs = {"`retrieval index`": index} | {name: partial(loop, variant=name) for name in options.peers}
    folder_of = partial(prepared, options.work, options.photos)

    index(folder_of(copy, 4), model, options.device)  # Downloads and compiles what a first use needs.
    starts = {name: once(run, folder_of(copy, 4), model, options.device)[0] for name, run in runs.items()}
    for make, count in ((copy, options.count), (enlarge, options.large)):
        if not count:
            continue
        folder = folder_of(make, count)
        sizes = [path.stat().st_size for path in folder.iterdir()]
        title = f"{len(sizes):,} JPEGs of {np.mean(sizes) / 1e6:.2f} MB"
        print_header(title, "Images a second", "Ours ÷ it", "Less the time for 4 images", "Peak memory, GB")
        rates = []
        for name, run in runs.items():
            seconds, (done, peak) = once(run, folder, model, options.device)
            assert done == len(sizes)
            rates.append(done / seconds)
            warm = f"{(done - 4) / (seconds - starts[name]):.1f}"
            print_row(name, f"{rates[-1]:.1f}", f"{rates[0] / rates[-1]:.2f}", warm, f"{peak / 1e9:.2f}")


if __name__ == "__main__":
    main()
