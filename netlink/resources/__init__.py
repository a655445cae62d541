"""The resource manager: pinned native runtimes that are fetched, verified, loaded and kept on record."""

from netlink.resources.cache import cache_dir
from netlink.resources.paclet import Paclet, has_code_for
from netlink.resources.pins import catalog
from netlink.resources.platforms import current_platform
from netlink.resources.record import Library, loaded, mapped_libraries, record_loaded
from netlink.resources.runtime import Runtime, is_installed, require

__all__ = [
    "Library",
    "Paclet",
    "Runtime",
    "cache_dir",
    "catalog",
    "current_platform",
    "has_code_for",
    "is_installed",
    "loaded",
    "mapped_libraries",
    "record_loaded",
    "require",
]
