"""The disk cache of compiled kernels, keyed by the digest of the whole package.

numba's own cache tracks only the file that defines a kernel, so it misses a change to an inlined
helper. It also numbers its data files through a shared index, on which concurrent processes race.
"""

import functools
import hashlib
import inspect
import os
import pickle
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, Self

import numba
from numba.core import caching


def _hash_tree(entry: Traversable) -> bytes:
    if entry.is_file():
        return hashlib.sha256(entry.read_bytes()).digest()
    children = sorted(entry.iterdir(), key=lambda child: child.name)
    digests = (_hash_tree(child) for child in children if child.name != "__pycache__")
    return hashlib.sha256(b"".join(digests)).digest()


@functools.cache
def _compute_package_digest() -> str:
    return _hash_tree(resources.files("shardfm")).hex()[:16]


@functools.cache
def _create_temporary_cache_directory() -> Path:
    """The name depends on the package's content, as each Spark job unpacks it at a new path."""
    user_directory = Path(tempfile.gettempdir()) / f"shardfm-kernels-{os.getuid()}"
    user_directory.mkdir(0o700, exist_ok=True)
    status = user_directory.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:  # Cache entries are executed.
        raise PermissionError(f"{user_directory} is accessible to other users")
    return user_directory / _compute_package_digest()


class _TemporaryLocator(caching._CacheLocator):
    """The last resort, for executors with no writable package or home directory."""

    def __init__(self, function: Callable[..., Any], source_file: str) -> None:
        self._function, self._py_file = function, source_file

    @classmethod
    def from_function(cls, function: Callable[..., Any], source_file: str) -> Self:
        locator = cls(function, source_file)
        locator.ensure_cache_path()
        return locator

    def get_cache_path(self) -> str:
        return str(_create_temporary_cache_directory() / self._function.__module__)

    def get_source_stamp(self) -> str:
        lines, _ = inspect.findsource(self._function)
        return hashlib.sha256("".join(lines).encode()).hexdigest()

    def get_disambiguator(self) -> str:
        return str(self._function.__code__.co_firstlineno)


class _CacheImplementation(caching.CompileResultCacheImpl):
    # numba's zip locator does not check that its directory is writable.
    _locator_classes = (
        *(cls for cls in caching.CacheImpl._locator_classes if cls is not caching.ZipCacheLocator),
        _TemporaryLocator,
    )


class _ContentAddressedFiles(caching.IndexDataCacheFile):
    """One file per compiled signature, named by a hash of all inputs to its compilation."""

    def _get_entry_name(self, key: object) -> str:
        digest = hashlib.sha256(repr((numba.__version__, self._source_stamp, key)).encode())
        entry_name = f"{Path(self._index_name).stem}.{digest.hexdigest()[:32]}.nbc"
        return f"kernels-{_compute_package_digest()}/{entry_name}"

    def load(self, key: object) -> Any:
        with suppress(FileNotFoundError, EOFError, pickle.UnpicklingError):  # Absent or truncated.
            return self._load_data(self._get_entry_name(key))
        return None

    def save(self, key: object, data: Any) -> None:
        entry_name = self._get_entry_name(key)
        directory = Path(self._data_path(entry_name)).parent
        for stale_directory in set(directory.parent.glob("kernels-*")) - {directory}:
            shutil.rmtree(stale_directory, ignore_errors=True)
        directory.mkdir(exist_ok=True)
        self._save_data(entry_name, data)


class KernelCache(caching.FunctionCache):
    """The cache of one kernel. The constructor raises OSError if no directory is writable."""

    _impl_class = _CacheImplementation

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _ContentAddressedFiles(
            self._cache_path, self._impl.filename_base, self._impl.locator.get_source_stamp()
        )

    def _guard_against_spurious_io_errors(self) -> suppress:
        return suppress(OSError)  # A full disk costs only a compilation.

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Skip numba's context refresh, which imports scipy. Cached kernels do not need it."""
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)
        return None
