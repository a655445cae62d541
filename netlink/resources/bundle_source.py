"""Reads an offline bundle.

A bundle is a zip file whose first member is a manifest. The manifest only serves to explain a refusal: every wheel is
checked against netlink's own catalog, and no name inside a bundle ever becomes a path.
"""

from __future__ import annotations

import json
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from netlink.errors import ResourceError
from netlink.resources.paclet import Paclet, Wheel
from netlink.resources.transfer import Transfers, checked, chunks_of

FORMAT = 1
MANIFEST = "netlink-bundle.json"
HEAD = 1 << 16  # bytes at the start of a bundle that hold its whole manifest
_MEMBER = re.compile(rf"{re.escape(MANIFEST)}|README\.txt|(wheels|wheelhouse)/(\w[\w.+!-]*\.whl)?")
_AGAIN = "Copy it again, or make a new one with `netlink resources bundle`."


class Manifest(NamedTuple):
    """What a bundle says about itself. `paclets` maps names to keys."""

    shown: str
    made_by: str
    platform: str
    paclets: dict[str, str]

    def check_platform(self, platform: str) -> None:
        if platform != self.platform:
            raise ResourceError(
                f"The bundle {self.shown} is for another platform: {self.platform}, and {platform} is needed.\n"
                f"Make one with `netlink resources bundle --platform {platform}`."
            )

    def check_holds(self, paclets: Sequence[Paclet]) -> None:
        for paclet in paclets:
            self.check_platform(paclet.platform)
            if paclet.name not in self.paclets:
                held = ", ".join(self.paclets) or "Python packages"
                raise ResourceError(
                    f"The bundle {self.shown} does not hold {paclet.name}, only {held}.\n"
                    f"Make one with `netlink resources bundle {paclet.name}`."
                )
            if self.paclets[paclet.name] != paclet.key:
                raise self.other_catalog(paclet.name, f"pins {paclet.key}")

    def other_catalog(self, name: str, difference: str) -> ResourceError:
        return ResourceError(
            f"The bundle {self.shown} is for another catalog version: netlink {self.made_by} put "
            f"{self.paclets[name]} in it, and the catalog here {difference}.\n"
            "Use the same netlink, and the same NETLINK_CATALOG, on both machines."
        )


def read_manifest(contents: bytes, shown: str) -> Manifest:
    try:
        fields = json.loads(contents)
        if fields["format"] != FORMAT:
            raise ResourceError(
                f"The bundle {shown} has format {fields['format']!r}, and this netlink reads format {FORMAT}.\n"
                "Upgrade netlink, or make the bundle with this version."
            )
        paclets = {name: str(key) for name, key in fields["paclets"].items()}
        return Manifest(shown, str(fields["netlink"]), str(fields["platform"]), paclets)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise ResourceError(
            f"The bundle {shown} was damaged or altered: its manifest cannot be read.\n{_AGAIN}"
        ) from None


def manifest_in_head(head: bytes) -> bytes | None:
    """Return the manifest from the first bytes of a bundle, or `None` if they are not those of one."""
    if not head.startswith(b"PK\x03\x04") or not head[30:].startswith(MANIFEST.encode()):
        return None
    size, name_length, extra_length = struct.unpack_from("<22xIHH", head)
    return head[30 + name_length + extra_length :][:size]


class BundleSource:
    """A bundle on disk."""

    def __init__(self, path: Path, shown: str) -> None:
        self._path, self._shown = path, shown
        with self._archive() as archive:
            names = archive.namelist()
            if MANIFEST not in names:
                raise self._unreadable("it has no manifest")
            if strangers := [name for name in names if not _MEMBER.fullmatch(name)]:
                raise self._altered(f"it holds {strangers[0]!r}, which netlink does not put in a bundle")
            self.manifest = read_manifest(archive.open(MANIFEST).read(HEAD), shown)

    def __str__(self) -> str:
        return self._shown

    def check(self, paclets: Sequence[Paclet]) -> None:
        """Refuse the bundle unless it has these paclets, and the rest of it is undamaged."""
        self.manifest.check_holds(paclets)
        wanted = {f"wheels/{wheel.filename}" for paclet in paclets for wheel in paclet.wheels}
        with self._archive() as archive:
            if absent := wanted - set(archive.namelist()):
                raise self._altered(f"it lacks {min(absent)}")
            for member in archive.infolist():
                # zipfile checks the CRC at the end of a member. Compressed ones could be endless, and are never used.
                if member.filename not in wanted and member.compress_type == zipfile.ZIP_STORED:
                    for _ in chunks_of(archive.open(member)):
                        pass

    def read(self, wheel: Wheel, work: Path, transfers: Transfers) -> Iterator[bytes]:
        what = f"{wheel.filename} in the bundle {self._shown}"
        with self._archive() as archive:
            yield from checked(chunks_of(archive.open(f"wheels/{wheel.filename}")), wheel.size, wheel.sha256, what)

    @contextmanager
    def _archive(self) -> Iterator[zipfile.ZipFile]:
        try:
            file = self._path.open("rb")
        except OSError as error:
            raise ResourceError(f"Cannot read {self._shown}: {error.strerror}.") from None
        with file:
            try:
                if not zipfile.is_zipfile(file):
                    raise self._unreadable("it is no zip file")
                with zipfile.ZipFile(file) as archive:
                    yield archive
            except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
                raise self._altered(str(error) or "a member ends early") from None

    def _unreadable(self, otherwise: str) -> ResourceError:
        with self._path.open("rb") as file:
            head = file.read(HEAD)
        # A cut-off bundle can pass for a zip file, when it ends with a whole wheel.
        if manifest_in_head(head) is not None or len(head) < 30 + len(MANIFEST):
            return ResourceError(f"The bundle {self._shown} is truncated: its end is missing or damaged.\n{_AGAIN}")
        return ResourceError(
            f"{self._shown} is not a netlink bundle: {otherwise}.\nTo install from wheels, name their folder."
        )

    def _altered(self, how: str) -> ResourceError:
        return ResourceError(f"The bundle {self._shown} was damaged or altered: {how}.\n{_AGAIN}")
