"""Wheels through pip, which brings the user's index, proxy, certificates and credentials."""

from __future__ import annotations

import math
import os
import queue
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from netlink.errors import ResourceError
from netlink.resources.paclet import Wheel
from netlink.resources.transfer import Transfers, chunks_of, is_offline, without_credentials

_OTHER_SOURCES = (
    "With no package index, make a bundle on a connected machine (`netlink resources bundle`), "
    "then run `netlink resources install --from BUNDLE` here."
)
_LONGEST_SILENCE = 900  # seconds; pip's own time limits come first, and are the user's to set


class PipSource:
    def __str__(self) -> str:
        return "pip's package index"

    def read(self, wheel: Wheel, work: Path, transfers: Transfers) -> Iterator[bytes]:
        python, abi, platforms = wheel.filename.removesuffix(".whl").split("-")[-3:]
        options = ["--require-hashes", "--ignore-requires-python", "--abi", abi]
        options += [f"--platform={platform}" for platform in platforms.split(".")]
        if version := re.fullmatch(r"cp(3\d+)", python):
            options += ["--implementation=cp", f"--python-version={version[1]}"]
        requirement = f"{wheel.project}=={wheel.version} --hash=sha256:{wheel.sha256}"
        (path,) = pip_download([requirement], options, work, transfers, wheel.filename, wheel.size)
        with path.open("rb") as file:
            yield from chunks_of(file)  # pip has checked the hash
        path.unlink()


def pip_download(
    requirements: Sequence[str],
    options: Sequence[str],
    work: Path,
    transfers: Transfers,
    what: str,
    limit: float = math.inf,
) -> list[Path]:
    """Download wheels into `work`, without their dependencies."""
    if is_offline():
        raise ResourceError(f"{what} must be downloaded, but NETLINK_OFFLINE is set.\n{_OTHER_SOURCES}")
    scratch = Path(tempfile.mkdtemp(dir=work))
    try:
        (scratch / "wanted.txt").write_text("\n".join(requirements), encoding="utf-8")
        command = [sys.executable, "-m", "pip", "download", "--requirement", str(scratch / "wanted.txt"), *options]
        command += ["--dest", str(scratch / "wheels"), "--no-deps", "--no-cache-dir", "--only-binary=:all:"]
        command += ["--no-input", "--no-color", "--disable-pip-version-check", "--progress-bar=raw"]
        # Only a variable can override a constraint in pip's configuration files, and an empty one is ignored.
        environment = os.environ | dict.fromkeys(("PIP_CONSTRAINT", "PIP_REQUIREMENT"), os.devnull)
        environment |= {"PIP_QUIET": "0", "PIP_VERBOSE": "0", "PIP_REQUIRE_HASHES": "0", "PYTHONUNBUFFERED": "1"}
        environment |= {"PYTHONIOENCODING": "utf-8", "TMPDIR": str(scratch)}
        status, output = _run(command, environment, transfers, what, limit)
        if status != 0:
            said = "\n".join(f"  {without_credentials(line)}" for line in output[-12:])
            raise ResourceError(f"pip could not download {what}. It said:\n{said}\n{_OTHER_SOURCES}")
        paths = [path.replace(work / path.name) for path in sorted((scratch / "wheels").iterdir())]
        transfers.report(what, sum(path.stat().st_size for path in paths))
        return paths
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _run(
    command: list[str], environment: dict[str, str], transfers: Transfers, what: str, limit: float
) -> tuple[int, list[str]]:
    lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
    process = subprocess.Popen(
        command,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )

    def listen() -> None:
        assert process.stdout is not None
        with process.stdout:
            for line in process.stdout:
                lines.put(line.rstrip())
        lines.put(None)

    threading.Thread(target=listen, daemon=True).start()
    output: list[str] = []
    silence = 0.0
    try:
        while silence < _LONGEST_SILENCE:
            transfers.pause(0)
            try:
                line = lines.get(timeout=0.2)
            except queue.Empty:
                silence += 0.2
                continue
            silence = 0
            if line is None:
                return process.wait(), output
            if progress := re.match(r"Progress (\d+) of", line):
                if int(progress[1]) > limit:
                    raise ResourceError(f"{what} from pip's index is longer than the pinned size of {limit:,} bytes.")
                transfers.report(what, int(progress[1]))
            elif line.strip():
                output.append(line)
        return 1, [*output, f"(and then nothing for {_LONGEST_SILENCE} seconds)"]
    finally:
        process.kill()
        process.wait()
