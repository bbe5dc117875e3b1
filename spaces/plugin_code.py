"""A plugin's code: read it once, fingerprint it, and import exactly what was read.

A file is often edited while a benchmark of it runs. So every training process imports the text
that its worker read at the start, and never the file or its cached bytecode.
"""

import ast
import glob
import hashlib
import importlib
import json
import sys
import traceback
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import decode_source, spec_from_loader
from pathlib import Path
from types import ModuleType

from spaces.errors import InputError

OUR_PACKAGES = {"search", "spaces", "storage", "trainers"}
MAX_FILE_BYTES = 10**7

_added_folders: set[Path] = set()  # to sys.path. A plugin may not add one that is there already


@dataclass(frozen=True)
class Module:
    file: str
    text: str


@dataclass(frozen=True)
class PluginFile:
    """A Python file, and the modules that it imports from beside it or from its `sys.path`."""

    name: str  # of the file's own module
    modules: Mapping[str, Module]

    @classmethod
    def read(cls, path: Path) -> "PluginFile":
        path = path.absolute()
        file = cls._with_imports(path, [])
        if not any("sys.path" in module.text for module in file.modules.values()):
            return file
        before = Counter(sys.path)
        with file.imported():  # only running it tells which folders it adds
            _added_folders.update(Path(entry).absolute() for entry in Counter(sys.path) - before)
        importlib.invalidate_caches()
        return cls._with_imports(path, sorted(_added_folders))

    @classmethod
    def _with_imports(cls, path: Path, added: Sequence[Path]) -> "PluginFile":
        name = f"fscil_search_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
        modules = {name: _read(path)}
        unscanned = [modules[name]]
        while unscanned:
            for imported in _imports_of(unscanned.pop()) - modules.keys() - OUR_PACKAGES:
                folders = [path.parent, *(f for f in added if _is_taken_from(f, imported))]
                in_each = (_modules_in(folder, imported) for folder in folders)
                found = next(filter(None, in_each), {})
                modules |= found
                unscanned += found.values()
        return cls(name, modules)

    def __str__(self) -> str:
        return self.modules[self.name].file

    @property
    def fingerprint(self) -> str:
        """It is the same for a copy under another path or name, or with other line ends."""
        return _fingerprint({"" if n == self.name else n: m for n, m in self.modules.items()})

    @property
    def nearby_fingerprint(self) -> str:
        """Leave out linked folders and `sys.path`, as the studies of schemas up to 0003 did."""
        folder = Path(str(self)).parent
        files = [n for n, m in self.modules.items() if _lies_in(folder, n, Path(m.file))]
        packages = [n for n in self.modules if any(name.startswith(f"{n}.") for name in files)]
        nearby = {name: self.modules[name] for name in [self.name, *files, *packages]}
        return PluginFile(self.name, nearby).fingerprint

    @contextmanager
    def imported(self) -> Iterator[ModuleType]:
        """Import the file afresh. Modules of the same names are hidden until the block ends."""
        importer = _Importer(self.modules)
        hidden = {name: sys.modules.pop(name) for name in self.modules if name in sys.modules}
        sys.meta_path.insert(0, importer)
        try:
            yield self._import()
        finally:
            sys.meta_path.remove(importer)
            for name in self.modules:
                sys.modules.pop(name, None)
            sys.modules.update(hidden)

    def _import(self) -> ModuleType:
        try:
            return importlib.import_module(self.name)
        except (Exception, SystemExit) as error:
            files = {module.file for module in self.modules.values()}
            frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename in files]
            place = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else self
            raise InputError(f"The plugin cannot be loaded: {place}: {error!r}") from None


class _Importer(MetaPathFinder, SourceLoader):  # type: ignore[misc]
    def __init__(self, modules: Mapping[str, Module]) -> None:
        self.modules = modules

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return spec_from_loader(name, self) if name in self.modules else None

    def get_filename(self, name: str) -> str:
        return self.modules[name].file

    def get_data(self, path: str) -> bytes:
        return next(m.text for m in self.modules.values() if m.file == path).encode()


def fingerprint_installed(module: str) -> str:
    """Fingerprint the whole top-level package that holds an imported module."""
    name = module.partition(".")[0]
    top = sys.modules[name]
    places = getattr(top, "__path__", None) or [str(top.__file__)]
    return _fingerprint(
        {n: m for p in places for n, m in _modules_in(Path(p).parent, name).items()}
    )


def _fingerprint(modules: Mapping[str, Module]) -> str:
    texts = json.dumps({name: module.text for name, module in modules.items()}, sort_keys=True)
    return hashlib.sha256(texts.encode()).hexdigest()[:16]


def _modules_in(folder: Path, name: str) -> dict[str, Module]:
    """Read the module or the whole package of this name, if Python would take it from here."""
    package, file = folder / name, folder / f"{name}.py"
    if not (package / "__init__.py").is_file():
        if file.is_file():
            return {name: _read(file)}
        if not package.is_dir() or _is_installed(name):  # such as wandb beside its own logs
            return {}
    modules: dict[str, Module] = {}
    # Unlike Path.rglob, this follows links to folders, as an import does.
    for inner in sorted(glob.glob("**/*.py", root_dir=package, recursive=True)):  # noqa: PTH207
        file = package / inner
        parts = file.relative_to(folder).with_suffix("").parts
        if all(part.isidentifier() for part in parts):
            for depth in range(1, len(parts)):  # a package need not have an __init__.py
                empty = Module(str(folder.joinpath(*parts[:depth], "__init__.py")), "")
                modules.setdefault(".".join(parts[:depth]), empty)
            modules[".".join(parts).removesuffix(".__init__")] = _read(file)
    return modules


def _lies_in(folder: Path, module: str, file: Path) -> bool:
    top = folder / module.partition(".")[0]
    if not file.is_relative_to(top):
        return file.parent == folder
    is_linked = file.parent.resolve() != top.resolve() / file.parent.relative_to(top)
    return file.is_file() and not is_linked


def _is_taken_from(folder: Path, name: str) -> bool:
    """Tell whether an import finds it there, and not earlier on the path."""
    spec = None if name in sys.builtin_module_names else PathFinder.find_spec(name)
    places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return any(Path(place).absolute().parent == folder for place in places)


def _is_installed(name: str) -> bool:
    spec = importlib.util.find_spec(name)
    return spec is not None and spec.origin is not None


def _read(file: Path) -> Module:
    try:
        if file.exists() and not file.is_file():  # a pipe or a device may never end
            raise InputError(f"The plugin {file} is not a regular file.")
        if file.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"The plugin {file} is larger than {MAX_FILE_BYTES} bytes.")
        return Module(str(file), decode_source(file.read_bytes()))
    except OSError as error:
        raise InputError(f"Cannot read the plugin {file}: {error.strerror}.") from None
    except (SyntaxError, UnicodeDecodeError):
        raise InputError(f"The plugin {file} is not UTF-8 text. Save it as UTF-8.") from None


def _imports_of(module: Module) -> set[str]:
    """Return the top-level names in its absolute imports."""
    try:
        nodes = list(ast.walk(ast.parse(module.text)))
    except (SyntaxError, ValueError):  # importing it reports the place
        return set()
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [n.module for n in nodes if isinstance(n, ast.ImportFrom) and n.module and not n.level]
    return {name.partition(".")[0] for name in names}
