"""What the compiled kernels share: checked arguments, codes as machine words, and bit counts."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, int64, void
from numba.core import cgutils

from retrieval.errors import InputError

ROW_BITS = 40  # a hit is one integer, distance << ROW_BITS | row, so that hits sort by distance and then row
CACHE_LINE = 64

# Untyped, because callers do not pass an intrinsic's first parameter and mypy would ask for it.
intrinsic: Any = extending.intrinsic


@intrinsic
def popcount(_context: Any, word: Any) -> Any:
    """The number of set bits. LLVM picks the best instruction that the processor has, vector or scalar."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return context.cast(builder, builder.ctpop(arguments[0]), word, int64)

    return int64(word), generate


def emit_prefetch(builder: Any, address: Any, offsets: range) -> None:
    """Ask for the cache lines at these offsets from an address. Asking past an array's end is harmless."""
    flag, start = ir.IntType(32), builder.bitcast(address, cgutils.voidptr_t)
    kind = ir.FunctionType(ir.VoidType(), [start.type, flag, flag, flag])
    prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    read, second_level, data = flag(0), flag(2), flag(1)
    for offset in offsets:
        builder.call(prefetch, [builder.gep(start, [flag(offset)]), read, second_level, data])


@intrinsic
def prefetch(_context: Any, values: Any, place: Any) -> Any:
    """Start to load the cache line that holds this place of the flattened array."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        start = builder.gep(context.make_array(values)(context, builder, arguments[0]).data, [arguments[1]])
        emit_prefetch(builder, start, range(1))

    return void(values, int64), generate


def aligned_bytes(size: int) -> np.ndarray:
    """Unset memory that starts on a cache line. NumPy asks for huge pages, which torch does not."""
    memory = np.empty(size + CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :][:size]


def as_words(codes: np.ndarray, word_bytes: int = 8) -> np.ndarray:
    """(n, bytes) uint8 as a new (n, words) array of unsigned integers, zero-padded to at least one word."""
    count, width = codes.shape
    padded = np.zeros((count, max(1, -(-width // word_bytes)) * word_bytes), np.uint8)
    padded[:, :width] = codes
    return padded.view(f"<u{word_bytes}")


def joined_hits(distances: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return distances.astype(np.int64) << ROW_BITS | rows


def merged_hits(parts: list[np.ndarray], k: int) -> np.ndarray:
    """The best k of several (queries, at most k) arrays of sorted hits."""
    return parts[0] if len(parts) == 1 else np.sort(np.concatenate(parts, axis=1), axis=1)[:, :k]


def split_hits(hits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """int32 distances and int64 rows."""
    return (hits >> ROW_BITS).astype(np.int32), hits & (1 << ROW_BITS) - 1


def checked_codes(codes: np.ndarray, bits: int, name: str = "codes") -> np.ndarray:
    """`codes` as (n, bytes) uint8, or an error that says how they differ from packed codes of `bits` bits."""
    codes = np.atleast_2d(codes)
    width = -(-bits // 8)
    if codes.dtype != np.uint8 or codes.shape[1:] != (width,):
        raise InputError(
            f"{bits}-bit {name} must be uint8 of shape (n, {width}), not {codes.dtype} of shape "
            f"{codes.shape}. Pack them with np.packbits(values > 0, axis=1, bitorder='little')."
        )
    if bits % 8 and codes[:, -1].max(initial=0) >> bits % 8:
        raise InputError(
            f"{bits}-bit {name} have bits set beyond the first {bits}. "
            "Pack them with bitorder='little', which pads the high bits of the last byte with zeros."
        )
    return codes
