"""A file that keeps a collection's hash codes, so that a new process need not read every vector."""

import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from retrieval.common.files import write_whole
from retrieval.feedback.concept import checksum

FORMAT, VERSION = "retrieval-sign-hash", 1


class IndexFile(NamedTuple):
    """It only saves time. One that is stale, damaged or cannot be written is passed over."""

    path: Path
    identity: str  # of the vectors

    def read(self) -> dict[str, Tensor] | None:
        with (
            suppress(OSError, SafetensorError, KeyError, TypeError, ValueError),
            safe_open(self.path, "pt") as file,
        ):
            version, identity, expected = json.loads(file.metadata()[FORMAT])
            if (version, identity) == (VERSION, self.identity):
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
                return tensors if checksum(tensors) == expected else None
        return None

    def write(self, tensors: dict[str, Tensor]) -> None:
        tensors = {name: x.cpu().contiguous() for name, x in tensors.items()}
        if self.path.parent.is_dir():
            with suppress(OSError):
                write_whole(
                    self.path,
                    save(tensors, {FORMAT: json.dumps([VERSION, self.identity, checksum(tensors)])}),
                )
