"""Files of codes: the codes.npz that an evaluation writes, and the .npz and .mat files of other tools."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from retrieval.common.files import replacing
from retrieval.data.dataset import Dataset
from retrieval.errors import InputError
from retrieval.models.encoding import Encoding
from retrieval.models.vectors import pack_codes

FORMAT_VERSION = 1
SIDES = ("query", "database")
MAX_CLASS_IDS = 10_000

# An array's name is a side and a kind in either order, such as qB, tst_binary or L_db. A later tier of
# sides counts only if no earlier one matches: training images are the database only for want of another.
_SIDE_WORDS = {
    "query": ("query q qu test tst te", "val"),
    "database": ("database db d retrieval r re gallery dataset", "train trn tr"),
}
_KIND_WORDS = {
    "codes": "codes code b binary bits hash h hashcode hashcodes img txt",
    "labels": "labels label l y targets target",
}


def write_codes(
    path: Path,
    encodings: Sequence[Encoding],
    datasets: Sequence[Dataset],
    model_classes: Sequence[str],
    ranking_tables: Mapping[str, np.ndarray],
    **details: Any,
) -> None:
    """Write the query and the database side, in that order, as plain arrays."""
    arrays: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "bits": max(encodings[0].codes_by_bits),
        "bit_order": "little",
        "classes": np.array(datasets[0].classes, str),
        "model_classes": np.array(model_classes, str),
        **details,
        **{f"ranking_{name}": table for name, table in ranking_tables.items()},
    }
    for side, encoding, dataset in zip(SIDES, encodings, datasets, strict=True):
        arrays |= {
            f"{side}_codes": encoding.semantic_codes,
            **{f"{side}_codes_{bits}": codes for bits, codes in encoding.codes_by_bits.items()},
            f"{side}_category_codes": encoding.category_codes,
            f"{side}_ranking_codes": encoding.ranking_codes,
            f"{side}_probabilities": encoding.probabilities,
            f"{side}_labels": dataset.labels,
            f"{side}_names": np.array(dataset.names, str),
        }
    with replacing(path) as file:
        np.savez_compressed(file, **arrays)


@dataclass(frozen=True)
class LabelledCodes:
    """Packed codes and (n, classes) labels, each for the query and then the database side."""

    bits: int
    codes: list[np.ndarray]
    labels: list[np.ndarray]
    reading: str  # which arrays were taken, and how their values were understood


def read_codes(
    path: str | Path,
    labels: list[np.ndarray] | None = None,
    packed: bool | None = None,
    threshold: float | None = None,
    **names: str | None,
) -> LabelledCodes:
    """Read any hashing method's codes and, unless `labels` gives both sides', its labels.

    `names` choose arrays, as in query_codes="qB".
    """
    if not isinstance(packed, bool | None) or not isinstance(threshold, int | float | None):
        raise InputError(
            f"code_file.packed is true or false and threshold a number, not {packed}, {threshold}."
        )
    try:
        with _opened(Path(path)) as file:
            if "format_version" in file and "bit_order" in file and file["format_version"] > FORMAT_VERSION:
                raise InputError("it was written by a newer release. Upgrade to read it.")
            kinds = list(_KIND_WORDS) if labels is None else ["codes"]
            keys = [_find(file, side, kind, names.get(f"{side}_{kind}")) for kind in kinds for side in SIDES]
            arrays = [_matrix(file, key) for key in keys]
            states_bits = "bits" in file and np.size(file["bits"]) == 1 and not names.get("query_codes")
            bits = int(np.ravel(file["bits"])[0]) if states_bits else None
            never_ids = "classes" in file and np.size(file["classes"]) == 1
        if labels is not None:
            arrays, never_ids = [*arrays, *labels], True
            keys += [f"the data's {side} labels" for side in SIDES]
        codes, labels = _by_rows(arrays, keys)
        bits, codes, understood = _pack(codes, bits, packed, threshold)
        labels = _label_matrices(labels, never_ids)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return LabelledCodes(bits, codes, labels, f"{', '.join(keys)}; codes read as {understood}")


@contextmanager
def _opened(path: Path) -> Iterator[Mapping[str, Any]]:
    import h5py
    import scipy.io

    if not path.exists():
        raise InputError("there is no such file.")
    suffix = ".npy" if path.is_dir() else path.suffix.lower()
    if suffix not in (".npz", ".mat", ".npy"):
        raise InputError("codes must be an .npz or .mat file, or a folder of .npy files.")
    try:
        if suffix == ".npy":
            yield _npy_files(path)
            return
        with path.open("rb") as stream:
            if suffix == ".npz":
                yield np.lib.npyio.NpzFile(stream)
            elif h5py.is_hdf5(path):  # MATLAB's -v7.3, which reverses the axes
                with h5py.File(stream) as file:
                    yield {key: item[()].T for key, item in file.items() if isinstance(item, h5py.Dataset)}
            else:
                yield {key: value for key, value in scipy.io.loadmat(stream).items() if key[:2] != "__"}
    except InputError:
        raise
    except Exception as error:  # The three libraries raise many types on a damaged file.
        raise InputError(f"it cannot be read as {suffix} with plain numeric arrays ({error}).") from None


def _npy_files(path: Path) -> dict[str, np.ndarray]:
    """As DeepHash-pytorch saves them: RUN-trn_binary.npy and so on. One file names its run."""
    runs: dict[str, dict[str, Path]] = {}
    for file in sorted((path if path.is_dir() else path.parent).glob("[!.]*.npy")):
        run, _, name = file.stem.rpartition("-")
        runs.setdefault(run, {})[name] = file
    if path.is_dir() and len(runs) != 1:
        raise InputError(f"it holds the .npy files of {len(runs)} runs. Name a file of one of them.")
    chosen = next(iter(runs)) if path.is_dir() else path.stem.rpartition("-")[0]
    return {name: np.load(file, mmap_mode="r") for name, file in runs[chosen].items()}


def _find(file: Mapping[str, Any], side: str, kind: str, given: str | None) -> str:
    role = f"{side}_{kind}"
    if str(given or role) in file:
        return str(given or role)
    for tier in () if given else _SIDE_WORDS[side]:
        pairs = product(tier.split(), _KIND_WORDS[kind].split())
        spellings = {spelling for first, last in pairs for spelling in (first + last, last + first)}
        found = [key for key in file if re.sub(r"[\W_]", "", key.lower()) in spellings]
        if len(found) > 1:
            raise InputError(
                f"{' and '.join(found)} could each be {role}. Choose with code_file.{role}=NAME."
            )
        if found:
            return found[0]
    raise InputError(
        f"it has no array {given or role}, only {', '.join(file) or 'nothing'}. "
        f"Name the right one with code_file.{role}=NAME"
        + (
            ", or read list files with data=lists data.root=FOLDER data.labels_only=true."
            if kind == "labels"
            else "."
        )
    )


def _matrix(file: Mapping[str, Any], key: str) -> np.ndarray:
    stored = file[key]
    array = stored.toarray() if hasattr(stored, "toarray") else np.asarray(stored)
    if array.ndim not in (1, 2) or not array.size or array.dtype.kind not in "biufUS":
        raise InputError(f"{key} must be a matrix with values, not {array.dtype} of shape {array.shape}.")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise InputError(f"{key} holds NaN or infinity.")
    return array.reshape(len(array), -1)


def _by_rows(arrays: list[np.ndarray], keys: list[str]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Codes and labels with a row for each image. MATLAB programs often keep a column for each."""
    for turn_codes, turn_labels in product((False, True), repeat=2):
        codes = [array.T if turn_codes else array for array in arrays[:2]]
        labels = [array.T if turn_labels else array for array in arrays[2:]]
        same_widths = all(first.shape[1] == second.shape[1] for first, second in (codes, labels))
        if same_widths and list(map(len, codes)) == list(map(len, labels)):
            return codes, labels
    shapes = ", ".join(f"{key} {array.shape}" for key, array in zip(keys, arrays, strict=True))
    raise InputError(f"each image needs a code and labels, of one length on both sides, but it has {shapes}.")


def _pack(
    codes: list[np.ndarray], bits: int | None, packed: bool | None, threshold: float | None
) -> tuple[int, list[np.ndarray], str]:
    """The length, the packed codes, and how the values were understood. `bits` is what the file states."""
    if any(side.dtype.kind in "US" for side in codes):
        raise InputError("its codes are text. Store them as numbers, one for each bit.")
    width, word_bytes = codes[0].shape[1], codes[0].itemsize
    unsigned = codes[0].dtype.kind == "u" and codes[0].dtype == codes[1].dtype
    if packed is None and threshold is None and unsigned:
        # Three values or fewer are more likely signs after a cast or a shift than packed bytes.
        packed = bits != width if bits else len(np.unique(np.concatenate(codes))) > 3
    if packed:
        if not unsigned:
            if not all(np.isin(side, np.arange(256)).all() for side in codes):
                raise InputError("packed codes must be unsigned integers of one type, or values of 0 to 255.")
            codes, word_bytes = [side.astype(np.uint8) for side in codes], 1
        if bits and not (width - 1) * word_bytes < bits / 8 <= width * word_bytes:
            raise InputError(f"it gives bits as {bits}, but a code is {width} values of {codes[0].dtype}.")
        as_bytes = [np.ascontiguousarray(side).view(np.uint8) for side in codes]
        return bits or 8 * width * word_bytes, as_bytes, "packed bits"

    if threshold is None:
        for side in codes:
            low, high = float(side.min()), float(side.max())
            wide_integers = side.dtype.kind == "i" and max(high, -low) > 1
            if wide_integers or (low >= 0 and not ((side == 0) | (side == 1)).all()):
                raise InputError(
                    f"its codes are {side.dtype} from {low:g} to {high:g}, which does not say where a bit is "
                    "set. Give code_file.threshold (0.5 after a sigmoid), or code_file.packed=true for bytes."
                )
        threshold = 0
    return width, [pack_codes(side > threshold) for side in codes], f"bits set above {threshold:g}"


def _label_matrices(labels: list[np.ndarray], never_ids: bool) -> list[np.ndarray]:
    """(n, classes) bool, from matrices of 0 and 1 or of -1 and 1, or from a class id for each image."""
    if labels[0].shape[1] == 1 and not never_ids:
        ids, columns = np.unique(np.concatenate(labels), return_inverse=True)
        if ids.dtype.kind not in "USb" and (ids.min() < 0 or (ids % 1).any()):
            raise InputError(
                "class ids must be whole and not negative. For images with no label, use a matrix."
            )
        if len(ids) > MAX_CLASS_IDS:
            raise InputError(f"its labels are {len(ids):,} different ids; the limit is {MAX_CLASS_IDS:,}.")
        return np.split(columns.reshape(-1, 1) == np.arange(len(ids)), [len(labels[0])])
    for side in labels:
        if not any(((side == absent) | (side == 1)).all() for absent in (0, -1)):
            values = ", ".join(map(str, np.unique(side)[:6]))
            raise InputError(f"a label matrix must hold only 0 and 1, or only -1 and 1; this has {values}.")
    return [side == 1 for side in labels]
