"""Locate and hash Python source files."""

import hashlib
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.machinery import all_suffixes
from pathlib import Path
from typing import Any

Namespace = Mapping[str, Any]
"""A module's globals."""


def get_top_package(name: object) -> str:
    return str(name).partition(".")[0]


def get_module_file(namespace: Namespace) -> Path | None:
    """Return a module's file; None for a notebook, a REPL or a module in an archive."""
    name = namespace.get("__file__")
    return Path(name) if name and Path(name).is_file() else None


def list_code_files(directories: Iterable[str]) -> list[Path]:
    """List the module files under `directories` recursively, in a deterministic order."""
    suffixes = tuple(set(all_suffixes()) - {".pyc"})
    files = (file for root in directories for file in sorted(Path(root).rglob("[!.]*")))
    return [file for file in files if file.name.endswith(suffixes) and file.is_file()]


def hash_file(file: Path) -> bytes:
    """Return the SHA-256 digest of `file`, cached by modification time and size."""
    status = file.stat()
    return _hash_contents(file, status.st_mtime_ns, status.st_size)


@cache
def _hash_contents(file: Path, *cache_key: int) -> bytes:
    return hashlib.sha256(file.read_bytes()).digest()
