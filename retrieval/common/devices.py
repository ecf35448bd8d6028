"""Which device and number format to compute in."""

import torch

from retrieval.errors import InputError


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or CUDA where there is one."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"{name!r} is not a device. Use cpu, cuda or cuda:N.") from None
    if device.type not in ("cpu", "cuda"):
        raise InputError(f"{name!r} is not a device that this product supports. Use cpu, cuda or cuda:N.")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"There is no device {name}: torch sees {torch.cuda.device_count()} GPUs. Use cpu.")
    return device


def is_accelerator(device: torch.device) -> bool:
    """Whether the host's cores only feed it. Tests and benchmarks replace this to take a GPU's path."""
    return device.type != "cpu"


def use_threads(count: int) -> None:
    """For torch's operations on this thread."""
    torch.get_num_threads()  # A thread's first call would undo any earlier setting.
    torch.set_num_threads(count)


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 itself. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    uses_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"  # ATEN_CPU_CAPABILITY can rule it out.
    return device.type == "cpu" and uses_avx512 and torch.cpu._is_avx512_bf16_supported()


def has_fast_int8(device: torch.device) -> bool:
    """Whether oneDNN has a vectorised int8 product for it, as for any x86 processor with AVX2."""
    is_x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return device.type == "cpu" and is_x86 and torch.backends.mkldnn.is_available()
