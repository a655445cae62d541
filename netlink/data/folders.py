"""A folder of class folders."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from netlink.errors import DataError

# Formats that Pillow cannot always read are listed too: an error is better than leaving out half a class.
_IMAGE_ENDINGS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".avif"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".jp2", ".tga", ".heic", ".heif"),
)
_SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")
_SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "test", "testing"}


def is_path(value: Any) -> bool:
    return isinstance(value, (str, os.PathLike))


def has_image_name(path: Any) -> bool:
    return is_path(path) and str(path).lower().endswith(_IMAGE_ENDINGS)


def class_folders(folder: Path) -> tuple[list[str], list[str]]:
    """Return the path of every image, at any depth, and the name of the class folder that it is in."""
    paths: list[str] = []
    labels: list[str] = []
    try:
        for entry in _visible(folder):
            if entry.is_dir():
                found = list(_images(entry.path, {os.path.realpath(folder)}))
                paths += found
                labels += [entry.name] * len(found)
    except OSError as error:
        raise DataError(f"The folder {error.filename} cannot be read: {error.strerror}.") from error
    if not paths:
        raise DataError(
            f"The folder {folder} has no class folders with images. Put each class's images in a folder of their own, "
            f"such as {folder / 'cat' / '1.jpg'}, or give (paths, labels)."
        )
    names = sorted(set(labels))
    if sum(name.lower() in _SPLIT_NAMES for name in names) > 1:
        raise DataError(
            f"The folder {folder} holds {', '.join(names)}, which are parts of the data and not classes. "
            "Give the training part as the data, and another as validation_set=."
        )
    return paths, labels


def _images(folder: str, ancestors: set[str]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:  # a link back up
        return
    for entry in _visible(folder):
        if entry.is_dir():
            yield from _images(entry.path, ancestors | {real})
        elif has_image_name(entry.name):
            yield entry.path


def _visible(folder: str | Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        visible = [entry for entry in entries if not entry.name.startswith(".") and entry.name not in _SYSTEM_FOLDERS]
    return sorted(visible, key=lambda entry: entry.name)
