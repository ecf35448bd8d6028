"""What a device can do, found by trying it once, and how work steps down when it cannot."""

import logging
import re
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor

from retrieval.errors import InputError, first_line

log = logging.getLogger(__name__)

Result = TypeVar("Result")
Named = str | torch.device | None

CPU = torch.device("cpu")
LARGEST_BATCH = 128
# The driver, cuBLAS and cuDNN allocate for themselves, and each has its own words for failing to.
_NO_MEMORY = re.compile(r"out of memory|ALLOC(ATION)?_FAILED|CUBLAS_STATUS_NOT_INITIALIZED")
_batch_limits: dict[torch.device, int] = {}


def choose_device(name: Named = None) -> torch.device:
    """The named device, or else CUDA if it works. Only a named device that does not work is an error."""
    if name is None and not torch.cuda.is_available():
        return CPU
    try:
        device = torch.device("cuda" if name is None else name)
    except RuntimeError:
        raise InputError(f"{name!r} is not a device. Use cpu, cuda or cuda:N.") from None
    if device.type not in ("cpu", "cuda"):
        raise InputError(f"{name!r} is not a device that this product supports. Use cpu, cuda or cuda:N.")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"There is no device {name}: torch sees {torch.cuda.device_count()} GPUs. Use cpu.")
    if device.type == "cpu" or not (fault := _fault(_try_torch, device)):
        return device
    if name is not None:
        raise InputError(f"torch {torch.__version__} cannot work on {name} ({fault}). Use the device cpu.")
    _say_once(f"Working on the CPU, as torch {torch.__version__} cannot work on this GPU ({fault}).")
    return CPU


def on_best_device(name: Named, work: Callable[[torch.device], Result]) -> Result:
    """`work` on the chosen device, and again on the CPU if a GPU that nobody named runs out of memory."""
    device = choose_device(name)
    try:
        return work(device)
    except RuntimeError as error:
        leave_for_cpu(device, error, is_named=name is not None)
    return work(CPU)


def leave_for_cpu(device: torch.device, error: RuntimeError, is_named: bool) -> None:
    """Returns if the work that met this error should go on on the CPU, and otherwise raises."""
    if not (is_accelerator(device) and is_out_of_memory(error)):
        raise error
    if is_named:
        raise InputError(
            f"{device} has too little free memory for this work. Free some, or use the device cpu."
        ) from error
    log.warning("The GPU has too little free memory, so the work goes on on the CPU.")


def with_room(device: torch.device, size: int) -> torch.device:
    """A GPU that nobody named if so many bytes are free on it, for work that cannot leave it midway."""
    if device.type == "cpu":
        return device
    free, total = torch.cuda.mem_get_info(device)
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    if free + unused >= min(size, total // 2):  # Work that needs more than that takes it in parts.
        return device
    leave_for_cpu(device, torch.OutOfMemoryError(), is_named=False)
    return CPU


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or bool(_NO_MEMORY.search(str(error)))


def largest_batch(device: torch.device) -> int:
    """The most images that an accelerator is given at once."""
    return _batch_limits.get(numbered(device), LARGEST_BATCH)


def limit_batches(device: torch.device, size: int) -> None:
    log.warning("The GPU is short of memory, so it now takes batches of %d.", size)
    _batch_limits[numbered(device)] = size


def why_no_triton(device: torch.device) -> str | None:
    """Triton may be absent, lack the C compiler that its first launch needs, or not know the card."""
    return _fault(_try_triton, numbered(device))


def has_triton(device: torch.device) -> bool:
    """For work that takes the CPU's kernels where the answer is no."""
    if fault := why_no_triton(device):
        _say_once(f"The CPU's kernels stand in for Triton's, which do not run here ({fault}).")
    return not fault


def require_agreement(found: Iterable[Tensor], expected: Iterable[Tensor], share: float) -> None:
    """Raise unless real values differ by at most this share of their norm, and so few whole ones differ."""
    for one, other in zip(found, expected, strict=True):
        if other.is_floating_point():
            gap, whole = (one.float() - other.float()).norm(), other.float().norm().item()
        else:
            gap, whole = (one != other).sum(), other.numel()
        if not gap <= share * whole:
            raise RuntimeError("its result is not the eager one")


def is_accelerator(device: torch.device) -> bool:
    """Whether the host's cores only feed it. Tests and benchmarks replace this to take a GPU's path."""
    return device.type != "cpu"


def numbered(device: torch.device) -> torch.device:
    """Plain "cuda" as the GPU that it means on this thread."""
    is_current = device.type == "cuda" and device.index is None
    return torch.device("cuda", torch.cuda.current_device()) if is_current else device


def selected(device: torch.device) -> Any:
    """Makes it this thread's current device for a while, on which Triton launches and memory is pinned."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


def use_threads(count: int) -> None:
    """For torch's operations on this thread."""
    torch.get_num_threads()  # A thread's first call would undo any earlier setting.
    torch.set_num_threads(count)


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 itself. Emulation is slower than float32."""
    if device.type == "cuda":
        card = torch.cuda.get_device_properties(device)
        if torch.version.hip:  # AMD's cards have it from CDNA and from RDNA 3 on.
            return bool(re.match(r"gfx(90[8a]|9[45]|1[12])", card.gcnArchName))
        return card.major >= 8
    uses_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"  # ATEN_CPU_CAPABILITY can rule it out.
    return device.type == "cpu" and uses_avx512 and torch.cpu._is_avx512_bf16_supported()


def has_fast_float16(device: torch.device) -> bool:
    """Whether it is a GPU that multiplies float16 faster than float32, as all have from the V100 on."""
    return device.type == "cuda" and torch.cuda.get_device_properties(device).major >= 7


def has_fast_int8(device: torch.device) -> bool:
    """Whether oneDNN has a vectorised int8 product for it, as for any x86 processor with AVX2."""
    is_x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return device.type == "cpu" and is_x86 and torch.backends.mkldnn.is_available()


@cache
def _fault(trial: Callable[[torch.device], None], device: torch.device) -> str | None:
    try:
        trial(device)
    except Exception as error:  # Drivers, compilers and their wrappers each have their own errors.
        return first_line(error)
    return None


def _try_torch(device: torch.device) -> None:
    """A kernel of torch's own, and one of cuBLAS."""
    ones = torch.ones(8, 8, device=device)
    require_agreement([(ones @ ones).cpu()], [torch.full((8, 8), 8.0)], 0)


def _try_triton(device: torch.device) -> None:
    from retrieval.common.trial_kernel import running_sums

    if device.type == "cuda":
        with selected(device):
            values = torch.arange(32, dtype=torch.int32)
            require_agreement([running_sums(values.to(device)).cpu()], [values.cumsum(0).flip(0)], 0)


@cache
def _say_once(line: str) -> None:
    log.warning(line)
