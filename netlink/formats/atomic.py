"""Files that appear whole or not at all."""

from __future__ import annotations

import os
import secrets
from pathlib import Path

from netlink.errors import FormatError


def write_atomically(path: Path, content: bytes) -> None:
    """A crash or a full disk leaves what was there before. A link is followed, and an old file's permissions kept."""
    final = Path(os.path.realpath(path))
    temporary = final.with_name(f".{final.name[:100]}.{secrets.token_hex(4)}.part")
    try:
        with open(temporary, "xb") as file:
            if final.is_file():
                temporary.chmod(final.stat().st_mode)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(final)
    except OSError as error:
        raise FormatError(f"{path} cannot be written: {error.strerror}.") from error
    finally:
        if os.path.lexists(temporary):
            temporary.unlink()
