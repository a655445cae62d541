"""The processes that run one call of NetTrain. Whatever could differ between them is settled through here."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from netlink.engine import Worker
from netlink.engine.protocol import Meeting
from netlink.errors import OptionError
from netlink.formats.container import digest, read_container, write_container
from netlink.records import real

T = TypeVar("T")

_LAUNCHED = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "MASTER_ADDR", "MASTER_PORT")
_SECONDS_OF_SILENCE = 60.0


class Team:
    """One process alone. In a larger team, every rank must make the same calls in the same order."""

    rank = 0
    size = 1

    def led(self, value: T) -> T:
        """Rank 0's value, of those that JSON holds."""
        return value

    def gathered(self, value: T) -> list[T]:
        """Every rank's value, of those that JSON holds."""
        return [value]

    def shared(self, content: T) -> T:
        """Rank 0's content, of all that a file of netlink's holds. Lists may come back as tuples."""
        return content

    def require_alike(self, facts: Mapping[str, object]) -> None:
        first, *others = self.gathered({name: digest(fact) for name, fact in facts.items()})
        for rank, theirs in enumerate(others, 1):
            if differing := [name for name in first if theirs.get(name) != first[name]]:
                raise OptionError(
                    f"Rank {rank} differs from rank 0 in {', '.join(differing)}. Every rank must call NetTrain with "
                    "the same net, options and whole data: netlink takes each rank's share itself. Seed whatever the "
                    "script draws or shuffles."
                )


ALONE = Team()


class Ranks(Team):
    """The ranks of a launcher's job. They speak through their workers, which have PyTorch."""

    def __init__(self, worker: Worker, meeting: Meeting) -> None:
        self.rank, self.size = meeting.rank, meeting.size
        self.worker = worker
        self._handle = worker.create("group", meeting)

    def led(self, value: T) -> T:
        return json.loads(self._call("broadcast", b"" if self.rank else json.dumps(value).encode()))

    def gathered(self, value: T) -> list[T]:
        return list(map(json.loads, self._call("gather", json.dumps(value).encode())))

    def shared(self, content: T) -> T:
        # What crosses a network is read as any stranger's file is, and never unpickled.
        with tempfile.TemporaryDirectory(prefix="netlink-") as folder:
            path = Path(folder, "message")
            if self.rank == 0:
                write_container(path, "message", 1, content)
                self._call("broadcast", path.read_bytes())
                return content
            path.write_bytes(self._call("broadcast", b""))
            return read_container(path, "message", 1)

    def leave(self, failure: str = "") -> None:
        self._call("leave", failure)
        self.worker.release(self._handle)

    def _call(self, method: str, argument: object) -> Any:
        return self.worker.call(self._handle, method, argument)


def launched() -> tuple[Meeting, int] | None:
    """Where this process meets the others, and its rank on its machine, if torchrun started it as one of several."""
    environment = os.environ
    if not all(environment.get(name) for name in _LAUNCHED) or environment["WORLD_SIZE"] == "1":
        return None
    given = {name: environment[name] for name in _LAUNCHED}
    host = given.pop("MASTER_ADDR")
    rank, size, local_rank, port = (int(text) if text.isdecimal() else -1 for text in given.values())
    if not (0 <= local_rank <= rank < size and 0 < port < 1 << 16):
        listed = ", ".join(f"{name}={text!r}" for name, text in given.items())
        raise OptionError(f"These variables describe no rank of a job: {listed}. Unset RANK to train alone.")
    silence: Any = environment.get("NETLINK_RANK_TIMEOUT") or _SECONDS_OF_SILENCE
    if str(silence).replace(".", "", 1).isdecimal():
        silence = float(silence)
    meeting = Meeting(
        rank,
        size,
        one_machine=environment.get("LOCAL_WORLD_SIZE") == str(size),
        host=host,
        port=port,
        launcher_has_store=environment.get("TORCHELASTIC_USE_AGENT_STORE") == "True",
        silence=real("NETLINK_RANK_TIMEOUT, in seconds,", silence, 2, 86400),
    )
    return meeting, local_rank
