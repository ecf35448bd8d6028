"""A trained model: load, save, encode."""

from collections.abc import Callable, Container, Generator, Iterable, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from retrieval.common.devices import choose_device, leave_for_cpu, on_best_device
from retrieval.data.images import ImageError
from retrieval.errors import InputError
from retrieval.models.encoding import Encoding, WordCodes
from retrieval.models.network.head import Features, Outputs
from retrieval.models.network.whole_network import Network
from retrieval.models.pipeline.cache import FeatureCache, Known
from retrieval.models.pipeline.inputs import Crop, Frame, Picture, Read
from retrieval.models.pipeline.runner import Runner
from retrieval.models.pipeline.stream import Batch, stream
from retrieval.models.ranking import Ranking, load_ranking
from retrieval.models.restoring import proposal_arrays, restore_network
from retrieval.models.stored import locate_model, read_arrays, read_description, write_model
from retrieval.models.vectors import pack_codes


class EncodedBatch(NamedTuple):
    reads: Sequence[Read | ImageError]  # one for each picture
    encoding: Encoding | None  # a row for each that was neither known nor unreadable, if there are any


class Model:
    """Encodes images. Get one from `Model.load` or from a training run."""

    def __init__(
        self, network: Network, classes: list[str], ranking: Ranking, trained_on: Iterable[str]
    ) -> None:
        self.network = network.eval()
        self.classes, self.ranking = classes, ranking
        self.trained_on = frozenset(trained_on)  # content digests, so that evaluation can refuse them
        self.name: str = network.settings["name"]
        self.bits, self.category_bits = network.head.shape.lengths[-1], network.head.shape.category_bits
        self.thresholds = network.head.thresholds.cpu().numpy()
        self.codebook = network.words.codebook if network.words else None  # if it can be searched by words
        self.folder: Path | None = None  # where it was loaded from or last saved
        self.fingerprint = ""
        self.keeps_device = True  # False if nobody named it, so that the CPU may take over from a full GPU
        self._kept_runner: tuple[tuple, Runner] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept_runner": None}  # Threads and CUDA graphs cannot be copied.

    def __repr__(self) -> str:
        return f"Model({self.name!r}, {len(self.classes)} classes, {self.bits} bits)"

    @property
    def device(self) -> torch.device:
        return self.network.head.thresholds.device

    @classmethod
    def load(
        cls, folder: str | Path | None = None, device: str | None = None, trust_code: bool = False
    ) -> "Model":
        """The model in a training run's folder, or a shipped one by name; by default, voc20.

        A model with a head of its own names code to import, and loads only with `trust_code`.
        """
        folder, _ = locate_model(folder), choose_device(device)
        description = read_description(folder)
        state, ranking, training, proposals, words = read_arrays(
            folder, description, "network", "ranking", "training", "proposals", "words"
        )
        network = restore_network(folder, description, state, proposals, words, trust_code)
        digests = (f"{digest:016x}" for digest in training["digests"].tolist())
        network = on_best_device(device, network.requires_grad_(False).to)
        model = cls(network, description.classes, load_ranking(ranking), digests)
        model.keeps_device = device is not None
        model.thresholds = np.array(description.thresholds, np.float32)
        model.folder, model.fingerprint = folder, description.fingerprint
        return model

    def save(self, folder: str | Path) -> None:
        arrays = {
            f"network.{n}": value.cpu().contiguous().numpy() for n, value in self.network.own_state().items()
        }
        arrays |= {f"ranking.{name}": array for name, array in self.ranking.arrays().items()}
        arrays |= {f"proposals.{name}": array for name, array in proposal_arrays(self.network).items()}
        arrays |= {f"words.{name}": x for name, x in self.codebook.arrays.items()} if self.codebook else {}
        revision = self.network.backbone.revision
        arrays["training.digests"] = np.array(
            sorted(int(digest, 16) for digest in self.trained_on), np.uint64
        )
        self.folder = Path(folder)
        write_model(
            self.folder,
            arrays,
            classes=self.classes,
            thresholds=self.thresholds.tolist(),
            backbone=self.network.backbone.architecture,
            backbone_digest=self.network.backbone.digest,
            settings=self.network.settings,
            proposals_digest=self.network.proposer and self.network.proposer.digest(),
            backbone_revision=revision and revision.commit,
        )
        self.fingerprint = read_description(self.folder).fingerprint

    def encode(
        self,
        images: Picture | Iterable[Picture],
        boxes: ArrayLike | None = None,
        cache: bool = False,
        skipped: list[ImageError] | None = None,
        progress: bool = False,
        regions: bool = False,
    ) -> Encoding:
        """Encode paths or (height, width, 3) uint8 arrays.

        `boxes` (images, 4), in pixels, encodes that region of each image alone. `cache` keeps the features
        of whole image files on disk. A file that cannot be read raises ImageError; given a list as
        `skipped`, its error goes there instead and it gets no row. `regions` keeps the fused matrix too,
        and any word codes.
        """
        single = isinstance(images, str | Path) or (
            isinstance(images, np.ndarray) and images.ndim in (2, 3) and images.dtype.kind in "uif"
        )
        pictures: list = [images] if single else list(images)  # type: ignore[arg-type]
        if boxes is not None:
            corners = np.atleast_2d(np.asarray(boxes, float))
            if corners.shape != (len(pictures), 4):
                raise InputError(
                    f"boxes must be ({len(pictures)}, 4), one for each image, not {corners.shape}."
                )
            pictures = list(map(Crop, pictures, corners))
        from_cache = cache and all(isinstance(picture, str | Path) for picture in pictures)
        encode = partial(self._stream_from_cache if from_cache else self._stream, regions=regions)
        parts = []
        with closing(self._to_the_end(encode, pictures, "Encoding" if progress else None)) as batches:
            for reads, encoding in batches:
                errors = [read for read in reads if isinstance(read, ImageError)]
                if errors and skipped is None:
                    raise errors[0]
                if skipped is not None:
                    skipped += errors
                parts += [encoding] if encoding else []
        if not parts:  # A blank image gives the widths of the empty arrays.
            return self.encode(np.zeros((1, 1, 3), np.uint8), regions=regions)[:0]
        return Encoding.concatenate(parts)

    def stream(
        self,
        pictures: Sequence[Picture | Crop],
        regions: bool = False,
        progress: str | None = None,
        known: Container[str] = (),
    ) -> Generator[EncodedBatch, None, None]:
        """Encodings batch by batch, made while the caller deals with earlier ones. See `stream.stream`."""
        return self._to_the_end(partial(self._stream, regions=regions, known=known), pictures, progress)

    def encode_features(self, features: ArrayLike) -> Encoding:
        """Encode (n, width) pooled features, with a whole-image model."""
        values, head = np.asarray(features, np.float32), self.network.head
        if (
            head.reads != ("pooled",)
            or values.ndim != 2
            or values.shape[1] != head.shape.pooled_width
            or not len(values)
        ):
            takes = (
                f"(n, {head.shape.pooled_width}) features" if head.reads == ("pooled",) else "only pictures"
            )
            raise InputError(f"Model {self.name} takes {takes}, not features of shape {values.shape}.")
        with torch.no_grad():
            outputs = (head(Features.of_pooled(x.to(self.device))) for x in torch.tensor(values).split(4096))
            parts = [
                self._package([x.cpu() for x in some], [(0, 0, 1, 1)] * len(some[0]), False)
                for some in outputs
            ]
        return Encoding.concatenate(parts)

    def real_codes(self, images: Sequence[Picture]) -> dict[int, np.ndarray]:
        """The semantic codes of each length, before their signs are taken: (images, bits) float32."""
        run, lengths = self._running(), self.network.head.shape.lengths

        def encode(batch: Batch) -> Tensor:
            for read in batch.reads:
                if isinstance(read, ImageError):
                    raise read
            return run(batch)[Outputs._fields.index("semantic")]

        batches = stream(encode, list(images), self.network.backbone.side, self.device)
        codes = torch.cat([torch.empty(0, sum(lengths)), *batches]).split(lengths, 1)
        return {bits: values.numpy() for bits, values in zip(lengths, codes, strict=True)}

    def similarity(self, queries: Encoding, ranking_codes: np.ndarray) -> np.ndarray:
        """The default ranking, (queries, items): higher is closer."""
        return self.ranking.similarity(queries, ranking_codes)

    def _to_the_end(
        self,
        encode: Callable[..., Generator[EncodedBatch, None, None]],
        pictures: Sequence,
        label: str | None,
    ) -> Generator[EncodedBatch, None, None]:
        """If a GPU that nobody named has no room for even one image, the CPU takes the rest."""
        done, device = 0, self.device
        try:
            with closing(encode(pictures, label)) as batches:
                for batch in batches:
                    done += len(batch.reads)
                    yield batch
            return
        except RuntimeError as error:
            leave_for_cpu(device, error, self.keeps_device)
        self.network, self._kept_runner = _copy_on_cpu(self.network), None  # Other threads may be using it.
        yield from encode(pictures[done:], label)

    def _stream(
        self, pictures: Sequence, progress: str | None, regions: bool, known: Container[str] = ()
    ) -> Generator[EncodedBatch, None, None]:
        run = self._running()

        def encode(batch: Batch) -> EncodedBatch:
            frames = [x.frame for x in batch.decoded]
            return EncodedBatch(batch.reads, self._package(run(batch), frames, regions) if frames else None)

        return stream(encode, pictures, self.network.backbone.side, self.device, known, progress)

    def _running(self) -> Callable[[Batch], list[Tensor]]:
        """From a batch to the network's outputs."""
        return _feeding(self._runner(), self.network)

    def candidates_on(self, device: torch.device) -> Callable[[Batch], list[Tensor]]:
        """From a batch to its head's `candidates`, on the model's own device or else on the CPU."""
        network = self.network if device.type == self.device.type else _copy_on_cpu(self.network)
        return _feeding(Runner(network.candidates, network.head.thresholds.device), network)

    def _runner(self) -> Runner:
        """It keeps its graphs between calls, unless the weights have moved or their format has changed."""
        network = self.network
        addresses = (tensor.data_ptr() for tensor in chain(network.parameters(), network.buffers()))
        key = network.backbone.number_format, *addresses
        if self._kept_runner is None or self._kept_runner[0] != key:
            self._kept_runner = key, Runner(network.encode, self.device, network.compiled)
        return self._kept_runner[1]

    def _stream_from_cache(
        self, paths: Sequence[str | Path], progress: str | None, regions: bool
    ) -> Generator[EncodedBatch, None, None]:
        network = self.network
        reader = network.words if regions and network.words else network.head
        cache = FeatureCache(network.backbone, network.proposer, reader.reads)
        runner = Runner(lambda *parts: network.outputs(Features(*parts), regions), self.device)

        def encode(images: list[Known | ImageError]) -> EncodedBatch:
            known = [image for image in images if isinstance(image, Known)]
            reads = [Read((0, 0, *x.size), x.digest) if isinstance(x, Known) else x for x in images]
            if not known:
                return EncodedBatch(reads, None)
            outputs = runner(*cache.read([image.digest for image in known]))
            return EncodedBatch(reads, self._package(outputs, [(0, 0, *x.size) for x in known], regions))

        return cache.stream(encode, paths, progress)

    def _package(self, parts: list[Tensor], frames: Sequence[Frame | None], regions: bool) -> Encoding:
        outputs, words = Outputs(*parts[: len(Outputs._fields)]), parts[len(Outputs._fields) :]
        lengths = self.network.head.shape.lengths
        codes = {
            n: pack_codes(code.numpy())
            for n, code in zip(lengths, outputs.semantic.split(lengths, 1), strict=True)
        }
        start, end = np.split(np.array(frames, np.float32).reshape(-1, 1, 4), 2, axis=-1)
        probabilities = outputs.probabilities.numpy()
        encoding = Encoding.dense(
            probabilities=probabilities,
            boxes=np.tile(start, 2) + outputs.boxes.numpy() * np.tile(end - start, 2),
            embeddings=outputs.embeddings.numpy(),
            category_codes=pack_codes(outputs.category.numpy()),
            codes_by_bits=codes,
            ranking_codes=self.ranking.encode(probabilities, codes[self.bits]),
            regions=outputs.regions.half().numpy() if regions else None,
        )
        return (
            replace(encoding, words=WordCodes(*(x.numpy() for x in words))) if regions and words else encoding
        )


def _feeding(runner: Runner, network: Network) -> Callable[[Batch], list[Tensor]]:
    proposer = network.proposer

    def run(batch: Batch) -> list[Tensor]:
        given = proposer.on_host(batch.pixels) if proposer and not proposer.runs_on(runner.device) else ()
        return runner(batch.pixels, *given, remaining=batch.remaining)

    return run


def _copy_on_cpu(network: Network) -> Network:
    """It takes none of the device's memory, as `deepcopy` alone would."""
    moved: dict[int, Any] = {id(x): x.cpu() for x in network.buffers()}
    moved |= {id(x): nn.Parameter(x.cpu(), x.requires_grad) for x in network.parameters()}
    return deepcopy(network, moved)
