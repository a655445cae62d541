"""Opens the source that `--from` or NETLINK_SOURCE names: a folder of wheels, a bundle or a URL, and else pip."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from netlink.errors import ResourceError
from netlink.resources import pins, workspace
from netlink.resources.bundle_source import HEAD, BundleSource, Manifest, manifest_in_head, read_manifest
from netlink.resources.paclet import Paclet, Wheel
from netlink.resources.platforms import current_platform
from netlink.resources.transfer import (
    Location,
    Source,
    Transfers,
    check_free_space,
    checked,
    chunks_of,
    is_offline,
    without_credentials,
)


class FolderSource:
    """A folder of wheels, or an unpacked bundle."""

    def __init__(self, folder: Path, paclets: Sequence[Paclet]) -> None:
        self._folder = folder / "wheels" if (folder / "wheels").is_dir() else folder
        self._paths = {
            wheel: folder / wheel.filename if (folder / wheel.filename).exists() else self._folder / wheel.filename
            for paclet in paclets
            for wheel in paclet.wheels
        }
        if absent := [wheel.filename for wheel, path in self._paths.items() if not os.access(path, os.R_OK)]:
            raise ResourceError(
                "\n  ".join([f"The folder {folder} lacks these wheels, or they cannot be read:", *absent])
            )

    def __str__(self) -> str:
        return str(self._folder)

    def read(self, wheel: Wheel, work: Path, transfers: Transfers) -> Iterator[bytes]:
        with self._paths[wheel].open("rb") as file:
            yield from checked(chunks_of(file), wheel.size, wheel.sha256, str(self._paths[wheel]))


class _RemoteBundle(NamedTuple):
    manifest: Manifest
    size: int | None
    identity: str


def open_source(location: Location, paclets: Sequence[Paclet], work: Path, progress: bool) -> Source:
    """Return a source for these paclets. A bundle at a URL is first downloaded into `work`."""
    place = _resolve(location)
    if place is None:
        from netlink.resources.pip_source import PipSource

        return PipSource()
    if isinstance(place, Path):
        if place.is_dir():
            return FolderSource(place, paclets)
        bundle = BundleSource(place, str(place))
    elif remote := _remote_bundle(place):
        remote.manifest.check_holds(paclets)
        bundle = BundleSource(_download_bundle(place, remote, work, progress), remote.manifest.shown)
    else:
        from netlink.resources.url_source import UrlSource

        return UrlSource(place)
    bundle.check(paclets)
    return bundle


def bundled_names(location: Location) -> list[str] | None:
    """Return the paclets that a source holds if it is a bundle, which must be one for this machine."""
    place = _resolve(location)
    if isinstance(place, Path) and not place.is_dir():
        manifest = BundleSource(place, str(place)).manifest
    elif isinstance(place, str) and not is_offline() and (remote := _remote_bundle(place)):
        manifest = remote.manifest
    else:
        return None
    manifest.check_platform(current_platform())
    known = pins.catalog()
    for name in manifest.paclets:
        if name not in known:
            raise manifest.other_catalog(name, "has no such paclet")
    manifest.check_holds([known[name] for name in manifest.paclets])
    return list(manifest.paclets)


def _resolve(location: Location) -> Path | str | None:
    """Return a path that exists, a URL, or `None` for pip."""
    text = os.fspath(location or os.environ.get("NETLINK_SOURCE") or "pip").strip()
    if text == "pip":
        return None
    if re.match(r"https?://", text, re.IGNORECASE):
        return re.sub(r"\s", "%20", text)
    if text.startswith("file:"):
        from urllib.parse import urlsplit
        from urllib.request import url2pathname

        text = url2pathname(urlsplit(text).path)
    if os.path.exists(path := Path(os.path.expanduser(text))):
        return path
    shown = without_credentials(text) if "://" in text else re.sub(r"^.*:.*@", "", text)
    raise ResourceError(f"The source {shown} does not exist. It must be a folder, a bundle, or an http(s) URL.")


def _remote_bundle(url: str) -> _RemoteBundle | None:
    """Look at the start of what is at a URL. Many servers refuse to show a folder, so that is no error."""
    import hashlib

    from netlink.resources.url_source import ZIP_START, not_an_archive, peek

    shown = without_credentials(url)
    if shown.endswith("/"):
        return None
    is_file = re.search(r"://.*/.*\.[A-Za-z]+$", shown) is not None
    try:
        head, size = peek(url, HEAD, patient=is_file)
    except ResourceError:
        if is_file:
            raise
        return None
    if (manifest := manifest_in_head(head)) is not None:
        return _RemoteBundle(read_manifest(manifest, shown), size, hashlib.sha256(manifest).hexdigest())
    if is_file:
        cause = f"{shown} is not a netlink bundle." if head.startswith(ZIP_START) else not_an_archive(url, head)
        raise ResourceError(f"{cause}\nTo install from wheels, name their folder, with a / at the end.")
    return None


def _download_bundle(url: str, remote: _RemoteBundle, work: Path, progress: bool) -> Path:
    from netlink.resources.url_source import download

    shown, size = remote.manifest.shown, remote.size
    if size is None:
        raise ResourceError(f"The server does not tell the size of {shown}.\nDownload it, and install from the file.")
    path = workspace.claim_partial(f"{remote.identity}.{size}", work)
    needed = size - (path.stat().st_size if path.exists() else 0)
    check_free_space(work.parent, needed, f"Downloading {shown}", "Download it elsewhere, and install from the file.")
    transfers = Transfers(f"downloading {shown}", size, progress)

    def job() -> None:
        done = 0
        for chunk in download(url, path, size, transfers, keep_all=True):
            transfers.report(shown, done := done + len(chunk))

    transfers.run([job])
    return path.replace(work / "bundle.zip")  # no longer a partial download, so a bad one is not kept
