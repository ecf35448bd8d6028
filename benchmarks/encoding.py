"""From decoded pixels on the host to codes on the host, beside the bare backbone with its input at hand.

    python benchmarks/encoding.py [--device cuda] [--backbone siglip2]

The weights are seeded and random, and the images are generated scenes.
"""

import argparse
from functools import partial

import numpy as np
import torch
from generated import photographs
from indexing import random_model
from measuring import duration, median_seconds, print_header, print_row

from retrieval.common.files import cache_folder
from retrieval.data.images import squash
from retrieval.data.scenes import draw_scene
from retrieval.models.network.head import Features
from retrieval.models.pipeline.runner import BATCH_SIZES, Runner
from retrieval.models.pipeline.stream import CPU_BATCH, map_batches
from retrieval.models.proposals.boxes import iou


def stacked(squares):
    return torch.from_numpy(np.stack(squares)).permute(0, 3, 1, 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--backbone", default="convnext_tiny")
    options = parser.parse_args()
    model = random_model(options.device, options.backbone)
    network, device, rng = model.network, model.device, np.random.default_rng(0)
    batch, batches = (BATCH_SIZES[-1], 64) if device.type == "cuda" else (CPU_BATCH, 16)
    scenes = [squash(draw_scene(rng)[0], network.backbone.side) for _ in range(32)]
    images = [scenes[row % len(scenes)] for row in range(batch * batches)]
    pixels = stacked(images[:batch]).to(device)
    with torch.no_grad():
        features = network.extract(pixels)

    @torch.no_grad()
    def repeated(stage, given):
        if device.type == "cuda":
            for _ in range(batches):
                stage(given)
        else:  # with the same threads as the whole
            list(map_batches(lambda _: stage(given), len(images), device))

    calls = {
        f"bare backbone, {network.backbone.number_format}": lambda: repeated(network.backbone, pixels),
        "proposals": lambda: repeated(network.proposer, pixels),
        "head": lambda: repeated(network.head, features),
    }
    if network.words:
        calls["word codes"] = lambda: repeated(partial(network.words, network.backbone), features)
    calls["pixels to codes"] = lambda: model.encode(images, regions=True)
    print_header(device, "Images a second", "Share of the backbone's rate")
    rates = []
    for name, call in calls.items():
        call()
        rates.append(len(images) / median_seconds(call))
        print_row(name, f"{rates[-1]:,.0f}", f"{rates[-1] / rates[0]:.0%}")

    query = partial(model.encode, photographs(cache_folder("benchmarks"), 1), regions=True)
    query(), query()  # On a GPU, the second call captures its graph.
    print(f"\nOne query picture takes {duration(median_seconds(query, 20))} from its file to its codes.")

    print_agreement(network, scenes, device, options.backbone)


@torch.no_grad()
def print_agreement(network, scenes, device, backbone):
    """Of maps and proposals, since an untrained head gives every image much the same codes."""
    exact = random_model("cpu", backbone).network
    exact.backbone.precision = "float32"
    found = Features(*Runner(network.extract, device)(stacked(scenes)))
    expected = exact.extract(stacked(scenes))
    error = (found.coarse - expected.coarse).float().norm() / expected.coarse.float().norm()
    same = (iou(expected.boxes[:, :, None], found.boxes[:, None]).amax(2) > 0.7).float().mean()
    print(f"\nAgainst float32 on the CPU, the last map differs by {error:.2%},", end=" ")
    print(f"and {same:.0%} of proposals are found again at IoU 0.7.")


if __name__ == "__main__":
    main()
