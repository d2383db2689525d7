"""The disk cache of compiled kernels, and of the sphere's tables.

An entry is `<hash of the key>/<hash of the content><suffix>`. A file whose name does not match its content
is damaged, and one rename publishes both, so readers and writers need no locks.
"""

from __future__ import annotations

import atexit
import errno
import functools
import hashlib
import json
import os
import re
import shutil
import stat
import tempfile
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import platformdirs

from pdelang.errors import BackendError

_REMEDY = "Set PDELANG_CACHE to a writable folder with free space."
_DIGEST = "[0-9a-f]{32}"
# Other tools name files by their hash too, so `clear` knows its own by their endings.
_OWN_NAME = rf"{_DIGEST}\.(so|cubin\.json|npz)|building-\w{{8}}"


def directory() -> Path:
    """Where entries are kept. The folder is made when the first one is stored."""
    chosen = os.environ.get("PDELANG_CACHE")
    if chosen:
        return Path(os.path.expanduser(chosen)).absolute()
    return platformdirs.user_cache_path("pdelang", appauthor=False)


def describe() -> str:
    files = [file for folder in _entry_folders() for file in folder.iterdir() if file.is_file()]
    return f"{directory()}: {len(files)} entries, {sum(file.stat().st_size for file in files) / 1e6:.1f} MB"


def clear() -> int:
    """Removes the entries and counts them. PDELANG_CACHE may name a folder that holds other things too."""
    folders = _entry_folders()
    for folder in folders:
        shutil.rmtree(folder)
    return len(folders)


def _entry_folders() -> list[Path]:
    return [
        folder
        for folder in directory().glob("*/")
        if re.fullmatch(_DIGEST, folder.name)
        and not folder.is_symlink()
        and os.access(folder, os.R_OK)
        and all(re.fullmatch(_OWN_NAME, one.name) for one in folder.iterdir())
    ]


def cached(key: Sequence[str], suffix: str, build: Callable[[Path], None]) -> Path:
    """The file stored under `key`. If none is intact, `build(path)` writes it first.

    `path` is in an empty folder that is removed afterwards, so `build` may keep other files beside it.
    """
    name = _digest(json.dumps([*key, suffix]).encode())
    root = directory()
    try:
        return _find_or_build(root / name, suffix, build)
    except OSError as error:
        problem = f"cannot store kernels in {root}: {error.strerror or error}"
    try:
        entry = _find_or_build(_temporary_root() / name, suffix, build)
    except OSError as error:
        raise BackendError(f"{problem}, nor in a temporary folder: {error}. {_REMEDY}") from error
    warnings.warn(f"pdelang {problem}. Each process will compile them anew. {_REMEDY}", stacklevel=1)
    return entry


def _find_or_build(folder: Path, suffix: str, build: Callable[[Path], None]) -> Path:
    _make_private(folder)
    for entry in sorted(folder.iterdir()):
        # Folders are builds in progress, and may vanish at any moment.
        with suppress(OSError):
            if entry.name == _name_by_content(entry, suffix):
                return entry
    with tempfile.TemporaryDirectory(prefix="building-", dir=folder, ignore_cleanup_errors=True) as workshop:
        draft = Path(workshop, f"entry{suffix}")
        build(draft)
        entry = folder / _name_by_content(draft, suffix)
        os.replace(draft, entry)
    return entry


def _make_private(folder: Path) -> None:
    """Entries are loaded as code, so a folder that another user could have filled is refused."""
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    if os.name == "posix":
        status = folder.lstat()
        if status.st_uid not in (os.geteuid(), 0) or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise PermissionError(errno.EACCES, "other users can write to its entries")


@functools.cache
def _temporary_root() -> Path:
    root = tempfile.mkdtemp(prefix="pdelang-")
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    return Path(root)


def _name_by_content(file: Path, suffix: str) -> str:
    return _digest(file.read_bytes()) + suffix


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
