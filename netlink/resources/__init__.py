"""The resource manager: pinned native runtimes that are fetched, verified, loaded and kept on record."""

import importlib
from typing import TYPE_CHECKING, Any

from netlink.resources.cache import cache_dir
from netlink.resources.paclet import Paclet, has_code_for
from netlink.resources.pins import catalog
from netlink.resources.platforms import current_platform
from netlink.resources.record import Library, loaded, mapped_libraries, record_loaded
from netlink.resources.runtime import Runtime, is_installed, require

if TYPE_CHECKING:
    from netlink.resources.bundler import bundle
    from netlink.resources.installer import Installed
    from netlink.resources.manage import Listed, Pruned, install, list_paclets, prune, remove, verify

__all__ = [
    "Installed",
    "Library",
    "Listed",
    "Paclet",
    "Pruned",
    "Runtime",
    "bundle",
    "cache_dir",
    "catalog",
    "current_platform",
    "has_code_for",
    "install",
    "is_installed",
    "list_paclets",
    "loaded",
    "mapped_libraries",
    "prune",
    "record_loaded",
    "remove",
    "require",
    "verify",
]


def __getattr__(name: str) -> Any:
    """Import the commands on first use, since every script pays for importing this package."""
    name = "list_paclets" if name == "list" else name  # each command has a function of its own name
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{'bundler' if name == 'bundle' else 'manage'}"), name)


def __dir__() -> list[str]:
    return [*__all__, "list"]
