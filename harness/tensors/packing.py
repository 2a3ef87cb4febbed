"""Engines hold 2-bit, 4-bit and 6-bit tensors packed, lowest bits first; numpy gives each element a byte."""

import functools
import math
import re

import numpy as np

from harness.tensors.signature import Array, DType


@functools.cache
def bits_of(dtype: DType) -> int:
    """Returns the bits that one element takes when packed."""
    narrow = re.match(r"(?:u?int|float)([246])(?!\d)", dtype.name)
    return int(narrow[1]) if narrow else 8 * dtype.itemsize


def packed_size(shape: tuple[int, ...], dtype: DType) -> int:
    """Returns the bytes that a tensor takes when packed."""
    return (math.prod(shape) * bits_of(dtype) + 7) // 8


def packed(array: Array) -> Array:
    """Returns a tensor's bytes as an engine holds them."""
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    bits = bits_of(array.dtype)
    if bits >= 8:
        return data
    return np.packbits(np.unpackbits(data[:, None], 1, bits, "little"), bitorder="little")


def unpacked(data: Array, shape: tuple[int, ...], dtype: DType) -> Array:
    """Undoes `packed`."""
    bits = bits_of(dtype)
    if bits < 8:
        elements = np.unpackbits(data, count=math.prod(shape) * bits, bitorder="little").reshape(-1, bits)
        data = np.packbits(elements, 1, "little").reshape(-1)
    return data.view(dtype).reshape(shape)
