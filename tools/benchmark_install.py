"""Time installing the GPU set from a loopback server, beside pip and uv installing the same wheels.

    python tools/benchmark_install.py --wheels FOLDER [--uv PATH] [--rounds 5]

FOLDER holds the wheels, as `tools/pin_catalog.py --wheels FOLDER` leaves them. Each run starts with an empty target
and no cache. The peers run as users run them, without checking hashes, and pip does not compile bytecode.
"""

from __future__ import annotations

import argparse
import functools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from netlink.resources import pins
from netlink.resources.integrity import sha256_of

NETLINK = [str(Path(sys.executable).with_name("netlink")), "resources", "install"]
OURS = "netlink --from URL"


class Handler(SimpleHTTPRequestHandler):
    """Sends files from the kernel, so that the server takes little of the cores under test."""

    def copyfile(self, source, _):
        self.connection.sendfile(source)

    def log_message(self, *_):
        pass


def timed(command: list[str], environment: dict[str, str]) -> tuple[float, float]:
    """Return the seconds that a command takes, and the megabytes that its largest process holds."""
    start = time.perf_counter()
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{output.read().decode()}")
    return seconds, usage.ru_maxrss / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--wheels", type=Path, required=True)
    parser.add_argument("--uv", default="uv")
    parser.add_argument("--paclet", default="mxnet-cu112")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--rest", type=float, default=5, help="seconds before each run")
    arguments = parser.parse_args()

    server = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=arguments.wheels))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/"
    wheels = [wheel for paclet in pins.with_requirements([arguments.paclet]) for wheel in paclet.wheels]
    with tempfile.TemporaryDirectory() as scratch:
        target = Path(scratch, "target")
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("PIP_", "NETLINK_"))}
        environment |= {"NETLINK_CACHE_DIR": str(target), "no_proxy": "127.0.0.1", "PIP_CONFIG_FILE": os.devnull}
        environment |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": url}
        peer = ["install", "--no-deps", "--no-index", "--find-links", url, "--target", str(target)]
        peer += [f"{wheel.project}=={wheel.version}" for wheel in wheels]
        commands = {
            OURS: [*NETLINK, arguments.paclet, "--from", url],
            "netlink, through pip": [*NETLINK, arguments.paclet],
            "uv": [arguments.uv, "pip", *peer, "--no-cache", "--no-config", "--python", sys.executable],
            "pip": [sys.executable, "-m", "pip", *peer, "--no-cache-dir", "--no-compile"],
        }
        runs: dict[str, list[tuple[float, float]]] = {}
        for _ in range(arguments.rounds):
            for name, command in commands.items():
                for wheel in wheels:  # or the first installer would pay for the server's reading from disk
                    sha256_of(arguments.wheels / wheel.filename)
                # In a virtual machine, memory that the previous run has just freed is far quicker to write to.
                os.sync()
                time.sleep(arguments.rest)
                runs.setdefault(name, []).append(timed(command, environment))
                if name == OURS:
                    runs.setdefault("netlink, already installed", []).append(timed(command, environment))
                shutil.rmtree(target)

    print(f"{len(wheels)} wheels, {sum(wheel.size for wheel in wheels) / 1e9:.2f} GB, median of {arguments.rounds}")
    medians = {name: statistics.median(seconds for seconds, _ in each) for name, each in runs.items()}
    for name, seconds in medians.items():
        times, peaks = zip(*runs[name], strict=True)
        spread = f"({min(times):.2f} to {max(times):.2f})"
        print(f"{name:28}{seconds:7.2f} s {spread:17}{seconds / medians[OURS]:7.2f}x{max(peaks):7.0f} MB")


if __name__ == "__main__":
    main()
