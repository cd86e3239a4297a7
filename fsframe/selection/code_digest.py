"""Hash the code that a run's components can reach, so that an edit invalidates a checkpoint.

A library is hashed by version, other code by its files and by the functions and constants in
memory: a notebook has no file, and a file may have been edited since it was imported.
"""

import dis
import hashlib
import pickle
import re
import sys
from collections.abc import Iterable, Iterator, MutableMapping, MutableSequence, MutableSet
from contextlib import suppress
from functools import cache, cached_property
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from fsframe.runtime.sources import (
    Namespace,
    get_module_file,
    get_top_package,
    hash_file,
    list_code_files,
)
from fsframe.runtime.version import __version__

BUNDLED = ("fsframe", "fsframe_plugins")
LIBRARIES = (
    *("numpy", "scipy", "scikit-learn", "numba"),
    *("lightgbm", "xgboost", "xgboost-cpu", "catboost", "torch", "shap"),
)
"""The dependencies that affect the results of the bundled code."""

_IMPORT = re.compile(rb"\bfrom\s+([\w.]+)\s+import\b|\bimport[ \t]+([\w., \t]+)")


def hash_code(values: Iterable[Any], source_classes: Iterable[type]) -> str:
    """Hash the code reachable from `values`. The packages of `source_classes` count by source."""
    hasher = _CodeHasher({get_top_package(cls.__module__) for cls in source_classes})
    hasher.add_value([hash_file(file) for name in BUNDLED for file in _list_module_files(name)])
    return hasher.compute_digest(values)[:16]


def hash_definitions(values: Iterable[Any]) -> str:
    """Hash `values` and their code, so that an edit elsewhere in the main script changes nothing.

    The script counts as a notebook does, and the bundled code by its version.
    """
    return _CodeHasher(set(), hash_script=False).compute_digest(values)


class _CodeHasher(pickle.Pickler):
    """Hashes values as pickle writes them. What pickle stores by reference goes to `queue`."""

    def __init__(self, source_packages: set[str], hash_script: bool = True) -> None:
        self.digest = hashlib.sha256()
        super().__init__(SimpleNamespace(write=self.digest.update), protocol=5)
        self.fast = True  # disables the memo, so that object identity does not affect the hash
        self.queue: list[Any] = []
        self.sources: set[bytes] = set()
        self._queue_indices: dict[int, int] = {}
        self._source_packages = source_packages
        self._hash_script = hash_script
        self._is_hashed_by_source = dict.fromkeys([*BUNDLED, *sys.stdlib_module_names], False)

    def compute_digest(self, values: Iterable[Any]) -> str:
        for value in values:
            self.add_value(value)
        for item in self.queue:  # the queue grows during the iteration
            for dependency in self.iter_dependencies(item):
                self.add_value(dependency)
        self.add_value([__version__, *map(_get_version, LIBRARIES)])
        self.add_value(sorted(self.sources))
        return self.digest.hexdigest()

    def add_value(self, value: Any) -> None:
        try:
            self.dump(value)
        except Exception:  # unpicklable values (locks, connections, cycles) raise various types
            self.dump(type(value))

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if isinstance(value, FunctionType | CodeType | type | ModuleType) or _get_wrapped(value):
            if id(value) not in self._queue_indices:
                self._queue_indices[id(value)] = len(self.queue)
                self.queue.append(value)
            return str(self._queue_indices[id(value)])
        return None

    def iter_dependencies(self, item: Any) -> Iterator[Any]:
        """Yield the values that the behaviour of `item` depends on."""
        if isinstance(item, CodeType):
            yield item.co_code, item.co_names, item.co_consts
        elif isinstance(item, ModuleType):
            yield item.__name__
            self._add_module(vars(item))
        elif isinstance(item, type):
            yield item.__module__, item.__qualname__
            namespace = vars(sys.modules[item.__module__]) if item.__module__ in sys.modules else {}
            if self._add_module({**namespace, "__name__": item.__module__}):
                yield item.__bases__
                names = [k for k, v in vars(item).items() if not k.startswith("__") or callable(v)]
                yield from _iter_named_values(names, vars(item), bool(self._get_file(namespace)))
        elif isinstance(item, FunctionType):
            yield item.__module__, item.__qualname__, _get_wrapped(item)
            if self._add_module(item.__globals__):
                yield from self._iter_function_dependencies(item)
        else:
            yield _get_wrapped(item)

    def _iter_function_dependencies(self, function: FunctionType) -> Iterator[Any]:
        yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # an empty cell
                yield cell.cell_contents
        opcodes = list(_iter_instructions(function.__code__))
        for name in {op.argval for op in opcodes if op.opname == "IMPORT_NAME"}:
            self._add_package(get_top_package(name))
        names = {op.argval for op in opcodes if op.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        attributes = {op.argval for op in opcodes if op.opname in ("LOAD_ATTR", "LOAD_METHOD")}
        namespace = function.__globals__
        yield from _iter_named_values(names, namespace, bool(self._get_file(namespace)))
        for value in map(namespace.get, sorted(names)):  # as in `helpers.scale`
            if isinstance(value, ModuleType) and self._add_module(vars(value)):
                yield from _iter_named_values(
                    attributes, vars(value), bool(self._get_file(vars(value)))
                )

    def _get_file(self, module: Namespace) -> Path | None:
        """Return the file that is hashed for a module, if any."""
        is_hashed = self._hash_script or module.get("__name__") != "__main__"
        return get_module_file(module) if is_hashed else None

    def _add_module(self, module: Namespace) -> bool:
        """Add a module's package, and return whether it is hashed by source."""
        if (name := module.get("__name__", "__main__")) != "__main__":
            return self._add_package(get_top_package(name))
        if file := self._get_file(module):
            self._add_file(file)
        self._add_package(get_top_package(module.get("__package__") or ""))
        return True

    def _add_package(self, name: str) -> bool:
        if name not in self._is_hashed_by_source:
            versions = [] if name in self._source_packages else _get_library_versions(name)
            self._is_hashed_by_source[name] = not versions
            self.sources.update(version.encode() for version in versions)
            for file in () if versions else _list_module_files(name):
                self._add_file(file)
        return self._is_hashed_by_source[name]

    def _add_file(self, file: Path) -> None:
        """Add a file and its imports, which are read from its text to include deferred ones."""
        if (digest := file.name.encode() + hash_file(file)) in self.sources:
            return
        self.sources.add(digest)
        for match in _IMPORT.finditer(file.read_bytes() if file.suffix == ".py" else b""):
            for clause in (match[1] or match[2]).decode().split(","):
                self._add_package(get_top_package(clause.strip().partition(" ")[0]))


def _iter_named_values(names: Iterable[str], namespace: Namespace, in_file: bool) -> Iterator[Any]:
    """Yield names and values. Mutable containers may be caches, so their file stands for them."""
    for name in sorted(namespace.keys() & names):
        value = namespace[name]
        if not (in_file and isinstance(value, MutableMapping | MutableSequence | MutableSet)):
            yield from (name, value)


def _get_wrapped(value: Any) -> Any:
    """Return the function inside a property, a cache, a kernel or another decorator, or None."""
    if isinstance(value, property):
        return value.fget
    if isinstance(value, cached_property):
        return value.func
    is_wrapper = isinstance(value, classmethod) or (callable(value) and not isinstance(value, type))
    inner = getattr(value, "__wrapped__", None) if is_wrapper else None
    return inner if callable(inner) else None


def _iter_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield the instructions of `code`, and of its inner functions and comprehensions."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_instructions(constant)


def _find_module_paths(name: str) -> list[str]:
    """Return the directories or the file of a top-level module, without importing it."""
    try:
        spec = find_spec(name)
    except ValueError:  # it has no name, or was made in memory
        return []
    if spec is None:
        return []
    return list(spec.submodule_search_locations or filter(None, [spec.origin]))


def _list_module_files(name: str) -> list[Path]:
    paths = _find_module_paths(name)
    return [*filter(Path.is_file, map(Path, paths)), *list_code_files(paths)]


def _get_library_versions(name: str) -> list[str]:
    """Return the versions of a module's wheels; none for an editable install or a plugin."""
    paths = [Path(path) for path in _find_module_paths(name)]
    wheels = map(metadata.distribution, _get_distributions().get(name, ()) if paths else ())
    return [
        f"{wheel.name} {wheel.version}"
        for wheel in wheels
        if wheel.read_text("METADATA")  # a source directory's egg-info has none
        and any(path.parent.samefile(str(wheel.locate_file(""))) for path in paths)
        and not wheel.entry_points.select(group="fsframe")
    ]


_get_distributions = cache(metadata.packages_distributions)


@cache
def _get_version(library: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(library)
    return None
