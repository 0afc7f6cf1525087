"""Find a provider by name among the installed packages, and import only that one."""

from collections.abc import Iterable
from importlib.metadata import EntryPoint, entry_points

from provisor.cloud.provider import INTERFACE, Options, Plugin, Provider
from provisor.model.errors import InvalidInput, ProvisorError
from provisor.model.values import FrozenMap

GROUP = "provisor.providers"


def parse_options(pairs: Iterable[str]) -> FrozenMap[str]:
    """Read repeated `--provider-option key=value` flags. The last value of a key wins."""
    values = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals or not key.strip():
            raise InvalidInput(
                field="--provider-option", cause=f"{pair!r} is not a setting", fix="write it as key=value"
            )
        values[key.strip()] = value.strip()
    return FrozenMap(values)


def load(name: str, options: Options) -> Provider:
    plugin = _import(_find(name))
    return plugin.create(check_options(name, plugin, options))


def check_options(name: str, plugin: Plugin, options: Options) -> Options:
    if unknown := sorted(options.values.keys() - plugin.options.keys()):
        known = ", ".join(f"{key} ({meaning})" for key, meaning in sorted(plugin.options.items()))
        raise InvalidInput(
            field="--provider-option",
            cause=f"the provider {name} has no option {unknown[0]!r}",
            fix=f"use one of {known}" if known else "remove it",
        )
    return options


def _find(name: str) -> EntryPoint:
    installed = entry_points(group=GROUP)
    found = {entry.value: entry for entry in installed if entry.name == name}
    if not found:
        raise InvalidInput(
            field="--provider",
            cause=f"no provider named {name!r} is installed",
            fix=f"use one of {', '.join(sorted(installed.names))}, or install the package that has it",
        )
    if len(found) > 1:
        raise ProvisorError(
            f"several packages provide {name!r} ({', '.join(sorted(found))}); uninstall all but one"
        )
    return next(iter(found.values()))


def _import(entry: EntryPoint) -> Plugin:
    try:
        plugin = entry.load()
    except (ImportError, AttributeError) as error:
        raise ProvisorError(
            f"the provider {entry.name} cannot be loaded from {entry.value}: {error}; reinstall its package"
        ) from error
    if not isinstance(plugin, Plugin):
        raise ProvisorError(f"{entry.value} is not a provisor.cloud.Plugin; point the entry point at one")
    if plugin.interface != INTERFACE:
        raise ProvisorError(
            f"the provider {entry.name} was written for interface {plugin.interface}, and this provisor has "
            f"interface {INTERFACE}; install versions that match"
        )
    return plugin
