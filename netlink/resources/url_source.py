"""Downloads from a URL, with time limits, retries and resuming."""

from __future__ import annotations

import hashlib
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import requests
import urllib3

from netlink.errors import ResourceError
from netlink.resources import workspace
from netlink.resources.integrity import CHUNK
from netlink.resources.paclet import Wheel
from netlink.resources.transfer import BadTransfer, Transfers, chunks_of, is_offline, without_credentials, wrong_hash

PAUSES = (0.5, 1.0, 2.0)  # seconds before each new try; a try that gets further starts the count again
ZIP_START = b"PK\x03\x04"
_LEAST_SPEED = 1000  # bytes a second
_SAMPLE = 2_000_000  # bytes from which a download's duration is foreseen
_WORTH_KEEPING = 20  # seconds
_STATUS_REMEDIES = {
    401: "Put the credentials in the URL or in ~/.netrc.",
    403: "Check the credentials in the URL or in ~/.netrc.",
    404: "A URL is a bundle, or a folder in which each wheel has its own file name.",
    407: "Put the proxy's credentials in HTTPS_PROXY or HTTP_PROXY.",
}


class _Setback(Exception):
    """A failure that another try may overcome."""

    def __init__(self, cause: str, wait: float = 0) -> None:
        super().__init__(cause)
        self.wait = wait


class _Retries:
    def __init__(self, url: str, pauses: tuple[float, ...], position: int = 0) -> None:
        self._url, self._pauses, self._position, self._failures = url, pauses, position, 0

    def pause_after(self, setback: _Setback, position: int) -> float:
        """Return the seconds to wait before the next try, or give up."""
        if position >= self._position + _LEAST_SPEED * _time_limit():  # more than a trickle would bring
            self._position, self._failures = position, 0
        self._failures += 1
        if self._failures > len(self._pauses):
            raise ResourceError(
                f"Cannot download {without_credentials(self._url)}: {setback} (tried {self._failures} times).\n"
                "Run the same command again to resume."
            ) from None
        return max(self._pauses[self._failures - 1], setback.wait)


class UrlSource:
    """A folder on a server, in which each wheel has its own file name."""

    def __init__(self, url: str) -> None:
        self._url = url

    def __str__(self) -> str:
        return without_credentials(self._url)

    def read(self, wheel: Wheel, work: Path, transfers: Transfers) -> Iterator[bytes]:
        folder, mark, query = self._url.partition("?")
        url = f"{folder.rstrip('/')}/{quote(wheel.filename)}{mark}{query}"
        partial, digest = workspace.claim_partial(wheel.sha256, work), hashlib.sha256()
        for chunk in download(url, partial, wheel.size, transfers):
            digest.update(chunk)
            yield chunk
        partial.unlink()
        if digest.hexdigest() != wheel.sha256:
            raise BadTransfer(wrong_hash(without_credentials(url), wheel.sha256, digest.hexdigest()))


def peek(url: str, length: int, *, patient: bool) -> tuple[bytes, int | None]:
    """Return the start of what is at a URL, and its whole size if the server tells it."""
    retries = _Retries(url, PAUSES if patient else ())
    while True:
        try:
            with _get(url, 0) as response:
                start = b""
                for chunk in _body(response):
                    if len(start := start + chunk) >= length:
                        break
                return start, _announced_size(response)
        except _Setback as setback:
            time.sleep(retries.pause_after(setback, 0))


def download(url: str, partial: Path, size: int, transfers: Transfers, *, keep_all: bool = False) -> Iterator[bytes]:
    """Yield a file of a known size: first what `partial` holds of it, then the rest, which is added there too.

    Unless `keep_all` is set, the adding stops once the rest is seen to take only seconds, for then a copy to resume
    from costs more than it can save.
    """
    with partial.open("a+b") as file:
        if file.tell() > size:
            file.truncate(0)
        file.seek(0)
        yield from chunks_of(file)
        rest, received, began, keep = size - file.tell(), 0, time.monotonic(), True
        for chunk in _rest_of(url, file.tell(), size, transfers):
            if keep:
                transfers.pause(0)
                file.write(chunk)
                received += len(chunk)
                keep = keep_all or received < _SAMPLE or (time.monotonic() - began) * rest / received > _WORTH_KEEPING
            yield chunk


def _rest_of(url: str, position: int, size: int, transfers: Transfers) -> Iterator[bytes]:
    retries, use_range = _Retries(url, PAUSES, position), True
    while position < size:
        try:
            with _get(url, position if use_range else 0) as response:
                sent = re.match(r"bytes (\d+)-", response.headers.get("Content-Range", ""))
                # A server that ignores the range sends again what is here already.
                offset = 0 if response.status_code == 200 else int(sent[1]) if sent else size
                if offset > position:
                    use_range = False
                    raise _Setback("the server sent another part than the one asked for")
                announced = _announced_size(response)
                for chunk in _body(response):
                    transfers.pause(0)
                    if not offset and not ZIP_START.startswith(chunk[:4]):
                        raise ResourceError(not_an_archive(url, chunk))
                    if announced not in (None, size) or (offset := offset + len(chunk)) > size:
                        length = "shorter" if (announced or size) < size else "longer"
                        raise ResourceError(
                            f"{without_credentials(url)} is {length} than the pinned size of {size:,} bytes."
                        )
                    if offset > position:
                        yield chunk[position - offset :]
                        position = offset
            if position < size:
                raise _Setback(f"the connection was cut after {position:,} of {size:,} bytes")
        except _Setback as setback:
            transfers.pause(retries.pause_after(setback, position))


def not_an_archive(url: str, start: bytes) -> str:
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        return (
            f"{without_credentials(url)} gave an HTML page in place of the file.\n"
            "A proxy or the server probably wants a login: put the credentials in the URL or in ~/.netrc."
        )
    return f"{without_credentials(url)} is not a wheel or a bundle, or it was altered: it does not start as a zip file."


@contextmanager
def _get(url: str, start: int) -> Iterator[requests.Response]:
    shown = without_credentials(url)
    if is_offline():
        raise ResourceError(f"{shown} must be downloaded, but NETLINK_OFFLINE is set.\nUse a local folder or bundle.")
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
    # These libraries' own messages quote the URL, so none of them is shown or kept as a cause.
    try:
        with requests.get(url, headers=headers, stream=True, timeout=_time_limit()) as response:
            status = response.status_code
            if status in (408, 429) or status >= 500:
                asked = response.headers.get("Retry-After", "")
                raise _Setback(f"the server answered {status}", min(int(asked), 30) if asked.isdecimal() else 0)
            if status not in (200, 206, 416):
                remedy = _STATUS_REMEDIES.get(status, "")
                raise ResourceError(f"Cannot download {shown}: the server answered {status}.\n{remedy}".strip())
            yield response
    except requests.exceptions.SSLError as error:
        remedy = "If the server has a private certificate, name its authority's file in REQUESTS_CA_BUNDLE."
        raise ResourceError(f"Cannot download {shown}: {_cause(error)}.\n{remedy}") from None
    except requests.TooManyRedirects:
        raise ResourceError(f"Cannot download {shown}: the server redirects in a circle.") from None
    except ValueError:
        remedy = "Write characters such as / # ? in a password as %2F %23 %3F."
        raise ResourceError(f"{shown} is not a valid URL, or the proxy's is not.\n{remedy}") from None
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        raise _Setback(_cause(error)) from None


def _body(response: requests.Response) -> Iterator[bytes]:
    since, received, limit = time.monotonic(), 0, _time_limit()
    # Unlike `read`, `read1` returns what has arrived, so a trickle is noticed and a cut loses nothing.
    while chunk := response.raw.read1(CHUNK, decode_content=True):
        yield chunk
        received += len(chunk)
        if (elapsed := time.monotonic() - since) > limit:
            if received < _LEAST_SPEED * elapsed:
                raise _Setback(f"the connection stalled at {received / elapsed:.0f} bytes a second")
            since, received = time.monotonic(), 0


def _announced_size(response: requests.Response) -> int | None:
    if response.headers.get("Content-Encoding", "identity") != "identity":
        return None
    size = re.search(
        r"\d+$", response.headers.get("Content-Range" if response.status_code == 206 else "Content-Length", "")
    )
    return int(size[0]) if size else None


def _cause(error: BaseException) -> str:
    through = " through the proxy" if isinstance(error, requests.exceptions.ProxyError) else ""
    while inner := error.__cause__ or error.__context__:
        error = inner
    if isinstance(error, TimeoutError):
        return f"the connection{through} stalled, and timed out after {_time_limit():g} seconds (NETLINK_TIMEOUT)"
    if isinstance(error, OSError) and error.strerror:
        return f"the connection{through} failed ({error.strerror})"
    return f"the connection{through} was cut"


def _time_limit() -> float:
    text = os.environ.get("NETLINK_TIMEOUT") or "15"
    if not re.fullmatch(r"\d+\.?\d*", text) or not float(text):
        raise ResourceError(f"NETLINK_TIMEOUT must be a positive number of seconds, not {text!r}.")
    return float(text)
