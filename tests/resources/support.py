"""Small paclets in a site catalog, and a loopback server that can misbehave."""

import hashlib
import os
import random
import re
import shutil
import subprocess
import sys
import threading
import time
import zipfile
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import tomli_w

from netlink import resources
from tools.pin_catalog import place_in

NETLINK = [sys.executable, "-c", "from netlink.cli.main import main; main()"]


def netlink(*arguments, **options):
    """Run `netlink resources …` as a process."""
    command = [*NETLINK, "resources", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def measured(data):
    return {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}


def flip(path, position=None):
    """Change one bit, and keep the size and the modification time."""
    status, data = path.stat(), bytearray(path.read_bytes())
    data[len(data) // 2 if position is None else position] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def compiled(path, source, *options):
    """Build a shared library from C source."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    path.parent.mkdir(exist_ok=True)
    command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-o", path, "-xc", "-", "-xnone", *options]
    subprocess.run(command, input=source, text=True, check=True)
    return path


class Site:
    """A catalog, the wheels that it pins, and an empty cache."""

    def __init__(self, root, monkeypatch):
        self.root, self.catalog, self.wheels, self.cache = root, root / "catalog", root / "wheels", root / "cache"
        self.catalog.mkdir()
        self.wheels.mkdir()
        self.contents, self.with_offsets = {}, False
        for name in ("SOURCE", "OFFLINE", "RESOURCE_PATH", "TIMEOUT"):
            monkeypatch.delenv(f"NETLINK_{name}", raising=False)
        monkeypatch.setenv("NETLINK_CATALOG", str(self.catalog))
        monkeypatch.setenv("NETLINK_CACHE_DIR", str(self.cache))
        monkeypatch.setenv("no_proxy", "127.0.0.1")

    def add(self, name, version="1.0", *, size=200_000, files=None, unlisted=(), platform=None, **keys):
        """Pin a paclet of one wheel, and return that wheel's path."""
        files = files or {f"lib{name}.so": random.Random(name + version).randbytes(size) + bytes(size)}
        stem = f"site_{name}-{version}"
        wheel = self.wheels / f"{stem}-py3-none-any.whl"
        with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for member, data in [*((f"{name}/{file}", data) for file, data in files.items()), *unlisted]:
                archive.writestr(member, data)
            archive.writestr(
                f"{stem}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: site-{name}\nVersion: {version}\n"
            )
            archive.writestr(
                f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
            )
        pinned = [{"member": f"{name}/{file}", "path": f"lib/{file}", **measured(data)} for file, data in files.items()]
        for file in pinned if self.with_offsets else ():
            file |= place_in(wheel, archive.getinfo(file["member"]))
        table = {**keys, "wheels": [{"filename": wheel.name, **measured(wheel.read_bytes()), "files": pinned}]}
        platforms = {platform or resources.current_platform(): table}
        entry = {"format": 1, "name": name, "version": version, "platforms": platforms}
        (self.catalog / f"{name}.toml").write_text(tomli_w.dumps(entry))
        self.contents[name] = files
        return wheel

    def install(self, *names):
        """Install from the folder of wheels, and return the last paclet's folder."""
        return resources.install(*names, source=self.wheels, progress=False)[-1].folder

    def is_whole(self, name):
        """Compare an installed paclet with what was packed, without netlink's own checks."""
        folder = self.cache / "paclets" / resources.catalog()[name].key
        return all((folder / "lib" / file).read_bytes() == data for file, data in self.contents[name].items())

    def is_absent(self, name):
        return not list(self.cache.glob(f"paclets/{name}-*")) and not resources.is_installed(name)

    def leftovers(self):
        return list(self.cache.glob("work/*"))


class Server(ThreadingHTTPServer):
    """Serves a folder. Each request for a file takes the next of `faults`, and after them `lasting`."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.faults, self.lasting, self.requests = folder, [], None, []
        self.authorization, self.barrier, self.closing = None, None, threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}/"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        with suppress(ConnectionError):
            self.answer(self.server, self.server.folder / self.path.partition("?")[0].lstrip("/"))

    def answer(self, server, path):
        start = int(re.sub(r"\D", "", self.headers.get("Range", "0")))
        server.requests.append((self.path, start))
        if server.authorization not in (None, self.headers.get("Authorization")):
            return self.send_error(401)
        if not path.is_file():
            return self.send_error(404)
        fault, data = server.faults.pop(0) if server.faults else server.lasting, path.read_bytes()
        if server.barrier:
            server.barrier.wait(10)
        if isinstance(fault, int):
            return self.send_error(fault)
        if fault == "silent":
            return server.closing.wait()
        if fault == "login":
            data = b"\n<!DOCTYPE html><html><body>Please sign in</body></html>"
        elif fault == "flip":
            data = data[:1000] + bytes([data[1000] ^ 1]) + data[1001:]
        elif fault in ("long", "endless"):
            data += bytes(1000)
        if fault in ("no range", "no range, cut", "login"):
            start = 0
        elif fault == "wrong range":
            start //= 2
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(data) - 1}/{len(data)}")
        if fault != "endless":
            self.send_header("Content-Length", str(len(data) - start))
        self.end_headers()
        self.send_body(data[start:], len(data) // 3, fault)

    def send_body(self, body, third, fault):
        if fault in ("slow", "trickle"):
            step = third // 10 if fault == "slow" else 1
            for start in range(0, len(body), step):
                self.wfile.write(body[start : start + step])
                time.sleep(0.005)
            return
        self.wfile.write(body[:third] if fault in ("cut", "stall", "no range, cut") else body)
        if fault == "stall":
            self.server.closing.wait()
        while fault == "endless":
            self.wfile.write(bytes(1 << 16))
