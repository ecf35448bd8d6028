"""The hashing task: score a trained model on a dataset, or the codes in a file."""

from collections.abc import Container
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from omegaconf import DictConfig, ListConfig

from retrieval.common.checks import whole_number
from retrieval.common.ranks import gather, in_shares, own_device, world
from retrieval.data.dataset import Dataset
from retrieval.data.features import FeatureSet
from retrieval.data.images import content_digest
from retrieval.data.inspection.checks import shared_pictures
from retrieval.data.splits import Splits
from retrieval.errors import InputError
from retrieval.evaluation.code_files import read_codes, write_codes
from retrieval.evaluation.metrics import checked_cutoffs
from retrieval.evaluation.protocols import Protocols
from retrieval.evaluation.report.examples import example_searches
from retrieval.evaluation.report.page import print_summary, write_report
from retrieval.evaluation.scoring import score_codes, score_encodings
from retrieval.models.encoding import Encoding

if TYPE_CHECKING:
    from retrieval.models.trained import Model


def load_model(cfg: DictConfig, default: str | None = None) -> "Model":
    from retrieval.models.trained import Model

    name = default if cfg.trained is None else str(cfg.trained)
    return Model.load(name, own_device(cfg.device), cfg.trust_code)


def evaluate_model(cfg: DictConfig, splits: Splits) -> dict[str, Any]:
    """Encode both sides, score them, and write codes.npz and report.html."""
    cutoffs, seed = _cutoffs(cfg), whole_number("seed", cfg.seed, least=0)
    shown = whole_number("task.examples", cfg.task.examples, least=0)
    model = load_model(cfg)
    _require_same(model.fingerprint, splits.query.labels, splits.database.labels)
    query_set, trained_on = held_out(splits.query, model.trained_on, model.name)
    query_set, copies = without_copies(query_set, database_set := splits.database)
    require_shared_label(query_set.labels, database_set.labels)
    datasets = query_set, database_set
    query, database = (_encode(model, side, cfg.cache) for side in datasets)

    skipped = dict.fromkeys([*query_set.skipped, *database_set.skipped])
    metrics = {
        **score_encodings(
            query, database, *datasets, model.thresholds, model.similarity, model.classes, cutoffs
        ),
        "source": model.name,
        "fingerprint": model.fingerprint,
        "run": None if cfg.trained is None else str(cfg.trained),
        "seed": model.network.settings.get("seed"),
        "settings": model.network.settings,
        "top": cfg.task.top,
        "labels_digest": _labels_digest(splits.query.labels, database_set.labels),
        "trained_on_queries": trained_on,
        "copied_queries": copies,
        "skipped": [problem._asdict() for problem in skipped],
    }
    if world().rank:
        return metrics
    output = Path(str(cfg.output))
    details = {"thresholds": model.thresholds, "category_bits": model.category_bits}
    write_codes(
        output / "codes.npz", (query, database), datasets, model.classes, model.ranking.arrays(), **details
    )
    examples = (
        []
        if isinstance(query_set, FeatureSet)
        else example_searches(model, query, database, *datasets, shown, seed)
    )
    write_report(output / "report.html", metrics, examples)
    print_summary(metrics)
    return metrics


def evaluate_code_file(cfg: DictConfig, splits: Splits | None) -> dict[str, Any]:
    """Score the codes in `cfg.codes` by the labels of `splits`, or else by its own, and write report.html."""
    path, cutoffs = Path(str(cfg.codes)), _cutoffs(cfg)
    labels = None if splits is None else [splits.query.labels, splits.database.labels]
    file = read_codes(path, labels, **cfg.code_file)
    require_shared_label(*file.labels)
    _require_same("", *file.codes, *file.labels)
    protocols = Protocols(file.labels[0], file.labels[1], cutoffs)
    metrics = score_codes(protocols, *({file.bits: codes} for codes in file.codes))
    metrics |= {
        "source": path.name,
        "reading": file.reading,
        "top": cfg.task.top,
        "labels_digest": _labels_digest(*file.labels),
    }
    if not world().rank:
        write_report(Path(str(cfg.output)) / "report.html", metrics)
        print_summary(metrics)
    return metrics


def _encode(model: "Model", dataset: Dataset, cache: bool) -> Encoding:
    """Shares are cut between batches, since an image's place in a batch can move its last digits."""
    from retrieval.models.pipeline.stream import CPU_BATCH

    if isinstance(dataset, FeatureSet):
        return model.encode_features(dataset.features)
    paths = list(dataset.paths)

    def encode(rows: slice) -> Encoding:
        return model.encode(paths[rows], cache=cache, progress=not world().rank)

    return Encoding.concatenate(in_shares(encode, len(paths), unit=CPU_BATCH))


def _require_same(model: str, *arrays: np.ndarray) -> None:
    """Each machine reads its own copy of the inputs, and shares of different ones would add up to nothing."""
    if world().world_size == 1:
        return
    if len(set(gather((model, *(sha256(x.tobytes()).digest() for x in arrays))))) > 1:
        raise InputError("The ranks differ in model, codes or labels. Give all the same command and data.")


def _cutoffs(cfg: DictConfig) -> list[int]:
    given = cfg.task.cutoffs
    top = [] if cfg.task.top is None else [cfg.task.top]
    return checked_cutoffs([*(given if isinstance(given, ListConfig) else [given]), *top])


def _labels_digest(*sides: np.ndarray) -> str:
    """Tells datasets apart, so that their figures are not put in one table."""
    return sha256(repr([(len(x), sorted(x.sum(0).tolist())) for x in sides]).encode()).hexdigest()[:16]


def without_copies(queries: Dataset, database: Dataset) -> tuple[Dataset, list[str]]:
    """The queries that would not find themselves in the database, and the names of the others."""
    if isinstance(queries, FeatureSet) and isinstance(database, FeatureSet):
        copied = np.isin(queries.digests(), database.digests())
    else:
        copied = np.isin(queries.names, [name for _, name in shared_pictures(database, queries)])
    if copied.all():
        raise InputError("Every query is a copy of a database image. Choose others with data.query=.")
    return queries.subset(~copied), [queries.names[row] for row in np.flatnonzero(copied).tolist()]


def held_out(queries: Dataset, trained_on: Container[str], model_name: str) -> tuple[Dataset, list[str]]:
    """The queries that the model has never seen, and the names of the others."""

    def are_seen(rows: slice) -> list[bool]:
        digests = (
            queries.digests()[rows]
            if isinstance(queries, FeatureSet)
            else map(content_digest, queries.paths[rows])
        )
        return [digest in trained_on for digest in digests]

    shares = in_shares(are_seen, len(queries))
    seen = np.concatenate(shares)
    if 2 * seen.sum() > len(seen):
        raise InputError(
            f"Model {model_name} was trained on {seen.sum():,} of the {len(seen):,} query images, so its "
            "score would measure memory and not quality. Choose other images with data.query=, or another "
            "model with trained=."
        )
    return queries.subset(~seen), [queries.names[index] for index in np.flatnonzero(seen).tolist()]


def require_shared_label(query_labels: np.ndarray, database_labels: np.ndarray) -> None:
    if not (query_labels.any(axis=0) & database_labels.any(axis=0)).any():
        raise InputError("No query shares a label with any database image, so there is nothing to score.")
