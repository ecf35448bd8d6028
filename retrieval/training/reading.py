"""Reading every training image once, in shares among the ranks, into the cache if there is one."""

import logging
from collections.abc import Sequence

import numpy as np
import torch

from retrieval.common.ranks import gather, share_of, world
from retrieval.data.dataset import Dataset
from retrieval.data.features import FeatureSet
from retrieval.errors import InputError
from retrieval.models.pipeline.cache import FeatureCache, Known
from retrieval.models.pipeline.inputs import Read
from retrieval.models.pipeline.stream import CPU_BATCH, stream

log = logging.getLogger(__name__)


def check_labels(dataset: Dataset) -> None:
    if len(dataset) < 2 or not dataset.labels.any():
        raise InputError(
            f"Training needs two images or more, and a label; there are {len(dataset)} readable images "
            f"with {dataset.labels.sum()} labels. See what was read with `retrieval inspect`."
        )


def read_once(
    dataset: Dataset, cache: FeatureCache | None, device: torch.device
) -> tuple[Dataset, list[Known]]:
    """The dataset without the images that cannot be read, and what is known of the others."""
    if isinstance(dataset, FeatureSet):
        return dataset, [Known(digest, (1, 1)) for digest in dataset.digests()]
    log.info("Reading %d images%s", len(dataset), " into the cache, unless they are there" if cache else "")
    here = world()
    divisions = [(here.rank, here.world_size)]
    if here.local_world_size < here.world_size:
        # Any rank may be dealt any image, so each machine then makes good whatever its own cache lacks.
        divisions.append((here.local_rank, here.local_world_size))
    results: dict[int, Known | str] = {}
    for division in divisions:
        rows = share_of(len(dataset), *division, unit=CPU_BATCH)
        for start, share in gather((rows.start, _read(dataset.paths[rows], cache, device))):
            for row, result in enumerate(share, start):
                earlier = results.setdefault(row, result)
                if earlier != result and Known in (type(earlier), type(result)):
                    raise InputError(
                        f"{dataset.paths[row]} is not the same file on every machine. Copy it again."
                    )
    ordered = [results[row] for row in range(len(dataset))]
    for result in ordered:
        if isinstance(result, str):
            log.warning("Skipped %s", result)
    dataset = dataset.subset(np.array([isinstance(result, Known) for result in ordered]))
    check_labels(dataset)
    if absent := [
        name for name, found in zip(dataset.classes, dataset.labels.T, strict=True) if not found.any()
    ]:
        log.warning(
            "No training image has these %d classes, so the model cannot learn them: %s%s",
            *(len(absent), ", ".join(absent[:10]), ", ..." if len(absent) > 10 else ""),
        )
    return dataset, [result for result in ordered if isinstance(result, Known)]


def _read(paths: Sequence[str], cache: FeatureCache | None, device: torch.device) -> list[Known | str]:
    """For each image, what is known of it, or why it cannot be read."""
    label = None if world().rank else "Reading"
    if cache:
        return [x if isinstance(x, Known) else str(x) for x in cache.fill(paths, label)]
    batches = stream(lambda batch: batch.reads, paths, 1, device, progress=label)
    return [Known(x.digest, x.size) if isinstance(x, Read) else str(x) for reads in batches for x in reads]
