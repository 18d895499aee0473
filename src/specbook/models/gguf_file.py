"""The container of a GGUF file: a header of settings and of tensors' places, then their bytes.

It knows no architecture and no type of block.
"""

import struct
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gguf import GGUFReader, GGUFValueType

from specbook.models.gguf_source import starts_as_gguf
from specbook.models.hub import in_one_line

LONGEST_HEADER = 64 * 2**20
LONGEST_LIST = 2**21
MOST_ENTRIES = 2**13
"""Limits on a header's bytes, on a list in it, and on its settings or tensors. Each is several
times what a real model needs, and keeps a damaged count from taking hours to follow."""
STRING_LENGTH = struct.Struct("<Q")


class GGUFTensor(NamedTuple):
    """`type` is llama.cpp's name for it, such as "Q4_K". `start` and `size` are in bytes."""

    file: Path
    shape: list[int]
    type: str
    start: int
    size: int

    def read_bytes(self) -> np.ndarray:
        """[rows, bytes in a row], uint8. A vector is one row."""
        # Read and not mapped: the pages of a mapping would count as our memory until it closed.
        stored = np.fromfile(self.file, np.uint8, count=self.size, offset=self.start)
        rows = self.shape[0] if len(self.shape) > 1 else 1
        return stored.reshape(rows, -1)


class Header(NamedTuple):
    settings: dict[str, Any]
    tensors: dict[str, GGUFTensor]


def read_header(parts: Sequence[Path]) -> Header:
    """The header of a model in one file or several. Only the first has its settings."""
    settings, tensors = _read_part(parts[0])
    if settings.get("split.count", 1) not in (0, len(parts)):
        raise ValueError(
            f"{parts[0].name} is one part of a split model: give the parts their original names, "
            "or join them with `llama-gguf-split --merge FIRST_PART OUT.gguf`"
        )
    for part in parts[1:]:
        tensors |= _read_part(part).tensors
    return Header(settings, tensors)


def _read_part(path: Path) -> Header:
    if path.stat().st_size == 0:
        raise ValueError(f"{path.name} is empty: download it again")
    if not starts_as_gguf(path):
        raise ValueError(
            f"{path.name} is not a GGUF file. A model in another format is named by its folder"
        )
    try:
        return _parse_header(path)
    except (EOFError, ValueError, LookupError, ArithmeticError, struct.error) as error:
        # The error would keep the file mapped, and Windows lets nobody replace a mapped file.
        traceback.clear_frames(error.__traceback__)
        if isinstance(error, EOFError):
            raise ValueError(f"{path.name} is cut short or damaged: download it again") from error
        cause = in_one_line(error)
        raise ValueError(f"the header of {path.name} could not be read: {cause}") from error


def _parse_header(path: Path) -> Header:
    with np.errstate(over="raise"):
        reader = QuickReader(path)
    settings = {key: field.contents() for key, field in reader.fields.items()}
    tensors = {}
    for tensor in reader.tensors:
        shape = tensor.shape.tolist()[::-1]  # GGUF lists the innermost dimension first.
        kind = tensor.tensor_type.name
        tensors[tensor.name] = GGUFTensor(path, shape, kind, tensor.data_offset, tensor.n_bytes)
    return Header(settings, tensors)


class QuickReader(GGUFReader):
    """`GGUFReader`, but it checks each count before it trusts it, and reads a list in one piece.

    The original makes two arrays for each string, which takes seconds and hundreds of megabytes
    for a vocabulary.
    """

    is_in_header = True

    def _require(self, end: int) -> None:
        """Raise an error unless it is sensible to read up to the byte `end`."""
        if end > len(self.data):
            raise EOFError
        if self.is_in_header and end > LONGEST_HEADER:
            raise ValueError(f"it claims more than {LONGEST_HEADER // 2**20} MB")

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Any:
        self._require(int(offset) + np.dtype(dtype).itemsize * int(count))
        return super()._get(offset, dtype, count, override_order)

    def _build_fields(self, offs: int, count: int) -> int:
        if self.byte_order != "I":
            raise ValueError("its bytes are in the order of another kind of processor")
        _refuse_over(MOST_ENTRIES, count, "settings")
        return super()._build_fields(offs, count)

    def _build_tensor_info(self, offs: int, count: int) -> Any:
        _refuse_over(MOST_ENTRIES, count, "tensors")
        return super()._build_tensor_info(offs, count)

    def _build_tensors(self, start_offs: int, fields: Any) -> None:
        self.is_in_header = False
        super()._build_tensors(int(start_offs), fields)

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        """A value's size in bytes, its parts, which of those are its contents, and its types."""
        if raw_type != GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        item_type = GGUFValueType(self._get(orig_offs, np.uint32)[0])
        count = int(self._get(orig_offs + 4, np.uint64)[0])
        _refuse_over(LONGEST_LIST, count, "items in a list")
        start = orig_offs + 12
        if item_type == GGUFValueType.ARRAY:
            raise ValueError("it has a list of lists")
        if item_type == GGUFValueType.STRING:
            items, end = self._get_strings(start, count)
        else:
            items = self._get(start, self.gguf_scalar_to_np[item_type], count)
            end = start + items.nbytes
        return end - orig_offs, [items], [0], [GGUFValueType.ARRAY]

    def _get_strings(self, offset: int, count: int) -> tuple[np.ndarray, int]:
        """So many strings, each stored as its length and its bytes, and where they end."""
        data = self.data.data
        strings = np.empty(count, dtype=object)
        for index in range(count):
            start = offset + STRING_LENGTH.size
            self._require(start)
            offset = start + STRING_LENGTH.unpack_from(data, offset)[0]
            self._require(offset)
            strings[index] = str(data[start:offset], "utf-8", "replace")
        return strings, offset


def _refuse_over(limit: int, count: int, things: str) -> None:
    if count > limit:
        raise ValueError(f"it claims {count} {things}")
