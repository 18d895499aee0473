"""numba's cache of compiled functions, made to survive damage to its files.

numba trusts those files. After a power cut it would fail on every load, or run damaged code.
"""

import pickle
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core import caching, serialize

FOLDER = Path(__file__).parent
SOURCES = [*sorted(FOLDER.glob("*.py")), FOLDER.with_name("quantised.py")]
SOURCE_STAMP = zlib.crc32(b"".join(file.read_bytes() for file in SOURCES))


class _WithChecksum(caching.CompileResultCacheImpl):
    """Stores a checksum with the machine code, in which damage would otherwise go unseen."""

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        # numba's own reader must not meet these entries.
        return super().get_filename_base(fullname, abiflags) + ".checked"

    def reduce(self, result: Any) -> tuple[int, bytes]:
        data = serialize.dumps(super().reduce(result))
        return zlib.crc32(data), data

    def rebuild(self, target_context: Any, payload: tuple[int, bytes]) -> Any:
        checksum, data = payload
        if zlib.crc32(data) != checksum:
            raise ValueError("the compiled code is damaged")
        return super().rebuild(target_context, pickle.loads(data))


class DiskCache(caching.FunctionCache):
    """One function's cache. What cannot be read or written is compiled again."""

    _impl_class = _WithChecksum

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        # numba would notice a change only in the function's own file, and not in those it calls.
        self._cache_file._source_stamp = SOURCE_STAMP

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(signature, target_context)
        except Exception:  # Unpickling a damaged file can fail in any way.
            self._forget()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        try:
            super().save_overload(signature, result)
        except Exception:  # The disk is full, or holds a damaged index that cannot be replaced.
            self._forget()  # The index may already point to the file that was not written.

    def _forget(self) -> None:
        with suppress(OSError):
            self.flush()
