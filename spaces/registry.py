"""The one table of parts: techniques, heads, FSCIL methods and backbones, built in or plugged in.

A built-in part names its code as text, so that listing and sampling parts never imports torch.
"""

import logging
import pkgutil
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from spaces import fscil, heads, optimizer, resampling, reweighting
from spaces.errors import InputError, require_known
from spaces.plugin_code import PluginFile, fingerprint_installed
from spaces.settings import Settings, Technique

ENTRY_POINTS = "fscil_search.plugins"
SHARED_VERSION = 4  # like a part's version, for the code that all parts share
PLUGIN_KINDS = ("resampling", "reweighting", "optimizer", "head", "fscil")
HOW_TO_LOAD = "A plugin must be installed, or given with --plugin FILE.py, on every machine."


class PluginOrigin(Settings):
    source: str  # the fingerprint of its code
    file: str | None  # None for an installed plugin


@dataclass(frozen=True)
class Registration:
    settings: type[Technique]
    code: Any  # its class or function, or "module:name"
    origin: PluginOrigin | None = None  # None for a built-in part
    version: int = 1  # raise it when the same settings would give another result

    def load(self) -> Any:
        return pkgutil.resolve_name(self.code) if isinstance(self.code, str) else self.code


# Within a taxonomy, the order decides which trial tries which technique.
BUILT_IN = {
    part.settings.name: part
    for part in (
        Registration(resampling.CmoSettings, "trainers.samplers.cmo:Cmo"),
        Registration(resampling.DeepSmoteSettings, "trainers.samplers.deepsmote:DeepSmote"),
        Registration(
            resampling.BalancedBatchSettings, "trainers.samplers.balanced_batch:BalancedBatch"
        ),
        Registration(reweighting.LdamSettings, "trainers.losses.ldam:Ldam"),
        Registration(
            reweighting.ClassBalancedSettings, "trainers.losses.class_balanced:ClassBalanced"
        ),
        Registration(
            reweighting.BalancedSoftmaxSettings,
            "trainers.losses.balanced_softmax:BalancedSoftmax",
        ),
        Registration(reweighting.EtfSettings, "trainers.losses.etf:Etf"),
        Registration(optimizer.ImbSamSettings, "trainers.steps.imbsam:ImbSam"),
        Registration(optimizer.SamSettings, "trainers.steps.sam:Sam"),
        Registration(heads.ClassMeanSettings, "trainers.heads.class_mean:ClassMean"),
        Registration(heads.TauNormSettings, "trainers.heads.tau_norm:TauNorm"),
        Registration(heads.LogitAdjustSettings, "trainers.heads.logit_adjust:LogitAdjust"),
        Registration(heads.WhitenedSettings, "trainers.heads.whitened:Whitened"),
        Registration(heads.RidgeSettings, "trainers.heads.ridge:Ridge"),
        Registration(heads.CrtSettings, "trainers.heads.crt:Crt", version=2),
        Registration(heads.BestHeadSettings, "spaces.heads:candidates", version=2),
        Registration(heads.OffsetSettings, "trainers.validation.offset:Shifted", version=2),
        Registration(fscil.PrototypeSettings, "trainers.fscil.prototype:Prototype"),
        Registration(fscil.CecSettings, "trainers.fscil.cec:Cec", version=2),
        Registration(fscil.FactSettings, "trainers.fscil.fact:Fact"),
        Registration(fscil.TeenSettings, "trainers.fscil.teen:Teen"),
        Registration(fscil.S3cSettings, "trainers.fscil.s3c:S3c"),
        Registration(fscil.WarpSettings, "trainers.fscil.warp:Warp"),
        Registration(fscil.SavcSettings, "trainers.fscil.savc:Savc"),
        Registration(fscil.LimitSettings, "trainers.fscil.limit:Limit"),
        Registration(fscil.YourselfSettings, "trainers.fscil.yourself:Yourself", version=3),
        Registration(fscil.IncrementalWhitenedSettings, "trainers.fscil.method:FscilMethod"),
        Registration(fscil.IncrementalRidgeSettings, "trainers.fscil.method:FscilMethod"),
    )
}


@dataclass(frozen=True)
class BackboneEntry:
    code: str
    paper: str = "He et al., CVPR 2016"
    is_small: bool = False  # then a method's extra networks shrink to match


BACKBONES = {
    "resnet20": BackboneEntry("trainers.encoders.backbones:resnet20"),
    "resnet20-narrow": BackboneEntry("trainers.encoders.backbones:resnet20_narrow", is_small=True),
    "resnet8": BackboneEntry("trainers.encoders.backbones:resnet8", is_small=True),
    "resnet18": BackboneEntry("trainers.encoders.backbones:resnet18"),
}

_files: list[PluginFile] = []
_from_files: dict[str, Registration] = {}


def is_small(backbone: str) -> bool:
    return backbone in BACKBONES and BACKBONES[backbone].is_small


def find_backbone(name: str) -> BackboneEntry:
    require_known("backbone", name, BACKBONES)
    return BACKBONES[name]


def names() -> list[str]:
    """List the built-in parts, and then the plugins by name."""
    return list(dict.fromkeys([*BUILT_IN, *sorted([*_from_files, *installed_names()])]))


def find(name: str, other_names: Sequence[str] = ()) -> Registration:
    """Return the part with this name. A plugin file takes precedence over an installed plugin."""
    if part := BUILT_IN.get(name) or _from_files.get(name):
        return part
    try:
        require_known("method", name, [*other_names, *names()])
    except InputError as error:
        raise InputError(f"{error} {HOW_TO_LOAD}") from None
    return _load_installed(name)


def every_part() -> list[Registration]:
    """List all parts. An installed plugin that cannot be loaded is left out, with a warning."""
    found = []
    for name in names():
        try:
            found.append(find(name))
        except InputError as error:
            logging.getLogger("search.plugins").warning("Warning: %s", error)
    return found


def every_technique() -> list[type[Technique]]:
    return [part.settings for part in every_part()]


def techniques_of(taxonomy: str) -> list[type[Technique]]:
    """List the techniques that a study of this taxonomy tries."""
    return [t for t in every_technique() if t.taxonomy == taxonomy and not t.opt_in]


def origins_of(names: Iterable[str]) -> dict[str, PluginOrigin]:
    """Return where those of these parts that are plugins come from."""
    return {name: origin for name in names if (origin := find(name).origin)}


def versions_of(names: Iterable[str]) -> dict[str, int]:
    """Return the versions of the shared code and of those of these parts that are built in."""
    used = list(names)
    if heads.BestHeadSettings.name in used:
        used += [head.name for head in heads.candidates(heads.BestHeadSettings()) if head]
    return {"shared": SHARED_VERSION} | {n: BUILT_IN[n].version for n in used if n in BUILT_IN}


def has_plugin(name: str, source: str) -> bool:
    try:
        origin = find(name).origin
    except InputError:
        return False
    return origin is not None and origin.source == source


def require_plugin(name: str, source: str) -> None:
    """Refuse unless this process has the plugin with exactly the code that was recorded."""
    origin = find(name).origin
    nearby = (file.nearby_fingerprint for file in _files if origin and str(file) == origin.file)
    if origin is None or (origin.source != source and source not in nearby):
        raise InputError(
            f"The plugin {name!r} has other code here than the study was started with "
            f"(fingerprint {origin and origin.source}, not {source}). Give that version of it."
        )


def files_in_use() -> tuple[PluginFile, ...]:
    return tuple(_files)


@contextmanager
def using(files: Sequence[PluginFile]) -> Iterator[None]:
    """Register the parts that these files define, until the block ends."""
    before, added = dict(_from_files), dict[str, Registration]()
    with ExitStack() as stack:
        for file in files:
            for part in _parts_in(file, stack.enter_context(file.imported())):
                if added.setdefault(name := part.settings.name, part) != part:
                    raise InputError(f"Two plugins are named {name!r}. Rename the one in {file}.")
        _from_files.update(added)
        _files.extend(files)
        try:
            yield
        finally:
            del _files[len(_files) - len(files) :]
            for name in added.keys() - before.keys():
                del _from_files[name]
            _from_files.update(before)


@cache
def installed_names() -> list[str]:
    return sorted(entry_points(group=ENTRY_POINTS).names)


@cache
def _load_installed(name: str) -> Registration:
    entry = entry_points(group=ENTRY_POINTS)[name]
    try:
        plugin = entry.load()
    except Exception as error:
        raise InputError(
            f"The plugin {name!r} ({entry.value}) cannot be loaded: {error!r}"
        ) from None
    settings = _settings_of(plugin, entry.value)
    if settings.name != name:
        raise InputError(f"The settings of {entry.value} need name = {name!r}.")
    return Registration(
        settings, plugin, PluginOrigin(source=fingerprint_installed(entry.module), file=None)
    )


def _parts_in(file: PluginFile, module: object) -> list[Registration]:
    """Find the classes that the file itself defines with an attribute `Settings`."""
    origin, parts = PluginOrigin(source=file.fingerprint, file=str(file)), []
    for value in vars(module).values():
        if isinstance(value, type) and value.__module__ == file.name and "Settings" in vars(value):
            settings = _settings_of(value, f"{value.__name__} in {file}")
            if settings.name in BUILT_IN or not re.fullmatch(r"(?!joint\b)\w[\w-]*", settings.name):
                raise InputError(
                    f"{value.__name__} in {file} cannot be named {settings.name!r}. Choose a name "
                    "of letters, digits and hyphens that no built-in method has."
                )
            parts.append(Registration(settings, value, origin))
    if not parts:
        raise InputError(f"{file} defines no plugin. A plugin is a class that sets `Settings`.")
    return parts


def _settings_of(plugin: object, place: str) -> type[Technique]:
    settings = getattr(plugin, "Settings", None)
    if not (
        isinstance(settings, type)
        and issubclass(settings, Technique)
        and isinstance(getattr(settings, "name", None), str)
        and getattr(settings, "taxonomy", None) in PLUGIN_KINDS
    ):
        raise InputError(
            f"{place} needs an attribute Settings: a MethodSettings or Technique with a name, and "
            f"a taxonomy among {', '.join(PLUGIN_KINDS)}."
        )
    if required := [name for name, field in settings.model_fields.items() if field.is_required()]:
        raise InputError(f"The setting {required[0]} of {place} needs a default.")
    return settings
