"""What a collection is, as of one commit: its model, and how much of each array counts."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from retrieval.collection.store.arrays import Extent
from retrieval.errors import DamageError


@dataclass
class State:
    model: str | None  # its name; None for a collection of the user's own vectors
    fingerprint: str
    classes: list[str]
    thresholds: list[float]
    bits: int
    category_bits: int
    revision: int = 0  # counts commits
    generation: int = 0  # names the folder of arrays, which is new whenever rows are renumbered
    extents: dict[str, Extent] = field(default_factory=dict)
    inodes: dict[str, int] = field(default_factory=dict)  # of each indexed folder, by its number
    # By the same numbers: subfolders that were forgotten (True), or indexed again since. The deepest decides.
    forgotten: dict[str, dict[str, bool]] = field(default_factory=dict)
    model_suffix: str = ""  # parts the folders of two models that differ only in their descriptions
    model_checksum: int | None = None  # CRC-32 of that description
    lacks_contents: bool = False  # Some images were indexed before dates and fingerprints were recorded.
    tally: int | None = None  # of the folders and of the ids that have gone, which shows if a row is lost

    @classmethod
    def parse(cls, text: str) -> "State":
        state = cls(**json.loads(text))
        extents = {name: Extent(*fields) for name, fields in state.extents.items()}
        state.extents = {name: x._replace(shape=tuple(x.shape)) for name, x in extents.items()}
        return state

    def text(self) -> str:
        return json.dumps(asdict(self))

    @property
    def model_identity(self) -> tuple[str, list[str], list[float]]:
        """Models that agree in this give the same rows."""
        return self.fingerprint, self.classes, self.thresholds

    def arrays_folder(self, folder: Path) -> Path:
        return folder / f"arrays-{self.generation}"

    def model_folder(self, folder: Path) -> Path:
        return folder / f"model-{self.fingerprint}{self.model_suffix}"

    def damage(self, path: Path, cause: str) -> DamageError:
        """For an array or a record, which can be made again from the photographs."""
        again = "run `retrieval index --rebuild`, which keeps ids and labels"
        if self.model is None:
            again = "index the same vectors in the same order into a new one, and copy `searches` to it"
        return DamageError(f"{path} is {cause}. Restore the collection from a copy, or {again}.")
