"""`retrieval index` beside timm loops on the same backbone, each timed from its command's start to its end.

    python benchmarks/indexing.py PHOTOS [--count 1000] [--large 200] [--model DIR] [--work FOLDER]

The 12-megapixel JPEGs are the same photographs enlarged, with grain for a camera's file size.
"""

import argparse
import json
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from cases import RETRIEVAL, run_command
from generated import kept
from measuring import Contenders, once, print_header, print_row
from PIL import Image

from retrieval.models.stored import locate_model, read_description

LARGE = 4000, 3000


def random_model(device):
    """The default model on seeded random weights. It is as fast as a trained one, with no download."""
    import torch
    from omegaconf import OmegaConf

    from retrieval import Model
    from retrieval.models.network.pipeline import Network
    from retrieval.models.ranking import Ranking
    from retrieval.settings import configure

    torch.manual_seed(0)
    settings = OmegaConf.to_container(configure("train", "model.backbone.pretrained=false").model)
    network = Network(settings, classes=20).requires_grad_(False)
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


def copy(paths, folder):
    for number, path in enumerate(paths):
        shutil.copyfile(path, folder / f"{number:06}.jpg")


def enlarge(paths, folder):
    grain = np.random.default_rng(0).integers(14, size=(*LARGE[::-1], 1), dtype=np.uint8)
    for number, path in enumerate(paths):
        pixels = np.array(Image.open(path).convert("RGB").resize(LARGE, Image.Resampling.BILINEAR))
        Image.fromarray(pixels - pixels // 16 + grain).save(folder / f"{number:06}.jpg", quality=92)


def index(folder, model):
    with tempfile.TemporaryDirectory() as place:
        options = "--collection", Path(place) / "collection", "--model", model, "--json"
        finished = run_command(*RETRIEVAL, "index", folder, *options)
    return json.loads(finished.output)["added"], finished.peak


def loop(folder, model, variant):
    script = Path(__file__).with_name("timm_loop.py")
    finished = run_command(sys.executable, script, read_description(model).backbone, folder, variant)
    return int(finished.output), finished.peak


def main():
    from timm_loop import VARIANTS

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--large", type=int, default=200, help="how many 12-megapixel JPEGs")
    parser.add_argument("--model", type=locate_model, default=locate_model(None))
    parser.add_argument("--work", type=Path, default=Path("runs/bench"))
    arguments = parser.parse_args()
    paths, model = sorted(arguments.photos.glob("*.jpg")), arguments.model
    runs = {"`retrieval index`": index} | {name: partial(loop, variant=name) for name in VARIANTS}

    def prepared(make, count):
        name = f"{arguments.photos.name}-{make.__name__}-{count}"
        return kept(arguments.work / name, partial(make, paths[:count]))

    index(prepared(copy, 4), model)  # Downloads and compiles what a first use needs.
    for folder in (prepared(copy, arguments.count), prepared(enlarge, arguments.large)):
        sizes = [path.stat().st_size for path in folder.iterdir()]
        title = f"{len(sizes):,} JPEGs of {np.mean(sizes) / 1e6:.2f} MB"
        print_header(title, "Images a second", "Ours ÷ it", "Peak memory, GB")
        rates = []
        for name, run in runs.items():
            seconds, (done, peak) = once(run, folder, model)
            assert done == len(sizes)
            rates.append(done / seconds)
            print_row(name, f"{rates[-1]:.1f}", f"{rates[0] / rates[-1]:.2f}", f"{peak / 1e9:.2f}")


if __name__ == "__main__":
    main()
