"""The options of a feedback search."""

from dataclasses import dataclass, fields
from typing import Any

from retrieval.common.checks import positive_number, whole_number
from retrieval.errors import InputError
from retrieval.feedback.svm.kernels import Kernel

STRATEGIES = ("default", "paper", "exhaustive", "random")
_LEAST = {"seed": 0, "pool_size": 64, "neighbours": 1, "projections": 1, "tables": 1, "probes": 0}


@dataclass
class Settings:
    strategy: str = "default"
    seed: int = 0
    kernel: str = "gaussian"
    gamma: float | None = None  # None fits it to the collection
    cost: float | None = None  # the SVM's C; None is the strategy's own
    normalize: bool = True  # centre the vectors and even out their lengths
    # strategy="default"
    pool: bool | None = None  # None uses a pool once exact scoring is no longer quick
    pool_size: int = 1536
    # strategy="paper"
    neighbours: int = 100  # of each positive
    radius: float | None = None  # R, measured after `normalize`
    projections: int = 20  # K
    tables: int = 30  # L
    probes: int = 0

    def __post_init__(self) -> None:
        if self.strategy not in STRATEGIES:
            raise InputError(f"strategy must be one of {', '.join(STRATEGIES)}, not {self.strategy!r}.")
        Kernel(self.kernel)
        for name, least in _LEAST.items():
            setattr(self, name, whole_number(name, getattr(self, name), least))
        for name in ("gamma", "cost", "radius"):
            if getattr(self, name) is not None:
                setattr(self, name, positive_number(name, getattr(self, name)))
        if self.normalize not in (True, False) or self.pool not in (True, False, None):
            raise InputError("normalize must be True or False, and pool True, False or None.")
        # Plain values, as NumPy's could not be saved.
        self.strategy, self.kernel, self.normalize = (
            str(self.strategy),
            str(self.kernel),
            bool(self.normalize),
        )
        self.pool = None if self.pool is None else bool(self.pool)

    @classmethod
    def of(cls, /, **options: Any) -> "Settings":
        known = [field.name for field in fields(cls)]
        if unknown := sorted(set(options) - set(known)):
            raise InputError(f"There is no option {unknown[0]!r}. The options are {', '.join(known)}.")
        return cls(**options)
