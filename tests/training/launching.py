"""Starts the ranks of a job, as a launcher would."""

import os
import pickle
import re
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

SCRIPT = Path(__file__).with_name("rank_script.py")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listeners(pids, prefix=()):
    """The addresses at which these processes listen."""
    if not shutil.which("ss"):
        pytest.skip("ss, of iproute2, is not installed")
    lines = subprocess.run([*prefix, "ss", "-Hltnup"], capture_output=True, text=True, check=True).stdout.splitlines()
    own = (line for line in lines if set(map(int, re.findall(r"pid=(\d+)", line))) & set(pids))
    return {line.split()[4].rpartition(":")[0] for line in own}


class Job:
    """Runs functions of rank_script.py in turn, each rank in a folder of its own."""

    def __init__(self, folder, *scenes, size=2, command=None, **variables):
        self.folders = [folder / f"rank{rank}" for rank in range(size)]
        self.processes = []
        port = free_port()
        for rank, own in enumerate(self.folders):
            own.mkdir(exist_ok=True)
            launcher = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": size, "MASTER_ADDR": "127.0.0.1"}
            given = {**({} if command else {**launcher, "MASTER_PORT": port}), "PYTHONPATH": SCRIPT.parents[2]}
            given = {**given, "NETLINK_THREADS": 1, **variables}
            with open(own / "log", "w") as log:
                self.processes.append(
                    subprocess.Popen(
                        [*(command(rank) if command else [sys.executable]), SCRIPT, *scenes],
                        cwd=own,
                        env={**os.environ, **{name: str(value) for name, value in given.items()}},
                        stdout=log,
                        stderr=log,
                    )
                )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(3)
            process.kill()  # torchrun does not heed a signal while it waits for another machine's
            process.wait()

    def finish(self):
        with self:
            statuses = [process.wait(250) for process in self.processes]
        assert not any(statuses), "\n".join(map(self.log, range(len(statuses))))
        return self

    def log(self, rank):
        return (self.folders[rank] / "log").read_text()

    def results(self, scene):
        """What the scene returned or raised on each rank."""
        found = sorted((path for own in self.folders for path in own.glob(f"{scene}.*")), key=lambda path: path.name)
        return [pickle.loads(path.read_bytes()) for path in found]
