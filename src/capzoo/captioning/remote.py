"""Files behind a URL, through fsspec, with time-outs, retries and a limit on size. No secret of a URL is shown."""

import hashlib
import re
import time
from collections.abc import Callable
from typing import Any

from capzoo.errors import CapzooError, first_line
from capzoo.files import utf8

MAX_BYTES = 256 * 2**20  # of one photo that is held in memory
TOO_LARGE = "larger than the limit of 256 MB; scale it down"
TIMEOUT, PAUSES = 30, (0.5, 2)  # in seconds: of silence from a server, and between attempts

_URL = re.compile(r"[a-zA-Z][\w+.:-]+://")
_LOGIN = re.compile(r"(?<=://)(?:[^/?]*|[^/:\[]*:(?!\d+[/?])(?:(?!:\w+://)[^@])*)@")  # a secret key may hold a slash
_SIGNATURE = re.compile(r"(x-amz-.*|x-goog-.*|awsaccesskeyid|signature|expires|policy|key-pair-id|sig|se|st)=", re.I)
_HARMLESS = re.compile(r"(id|name|file|w|h|width|height|size|format|v)=", re.I)
_VERSIONS = ("ETag", "etag", "Last-Modified", "LastModified", "mtime", "created")


def is_url(name: str) -> bool:
    return bool(_URL.match(name))


def public_name(url: str) -> str:
    """A URL without its login and signature. Other parameters may be secret, or name the photo: they are hashed."""
    address, _, query = _LOGIN.sub("", url).partition("?")
    parameters = [each for each in query.split("&") if each and not _SIGNATURE.match(each)]
    shown = [each if _HARMLESS.match(each) else hashlib.sha256(utf8(each)).hexdigest()[:16] for each in parameters]
    return f"{address}?{'&'.join(shown)}" if shown else address


def file_system(url: str) -> tuple[Any, str]:
    import aiohttp
    import fsspec

    options: dict[str, Any] = {"use_listings_cache": False}
    if url.lower().startswith(("http://", "https://")):
        timeout = aiohttp.ClientTimeout(sock_connect=TIMEOUT, sock_read=TIMEOUT)
        options = {"client_kwargs": {"timeout": timeout, "trust_env": True}, "encoded": "%" in url}
    try:
        return fsspec.url_to_fs(url, **options)
    except ImportError as error:
        remedy = "S3 needs s3fs. Run `pip install 'capzoo[s3]'`." if url.startswith("s3") else first_line(error)
        raise CapzooError(remedy) from None


def stamp_of(details: dict[str, Any]) -> str:
    """What changes with a file's content, or "" where the server tells nothing of the kind."""
    return next((f"{details['size']} {details[key]}" for key in _VERSIONS if details.get(key)), "")


def open_url(url: str) -> Any:
    system, path = file_system(url)
    in_one_request = "http" in system.protocol and ".parquet" not in url.lower()  # not every server gives parts
    return system.open(path, block_size=0 if in_one_request else 2**23)


def download(url: str) -> bytes:
    content = bytearray()
    with open_url(url) as file:
        while (file.size or 0) <= MAX_BYTES >= len(content):
            if not (piece := file.read(2**20)):
                return bytes(content)
            content += piece
    raise CapzooError(TOO_LARGE)


def patiently(action: Callable[[str], Any], url: str) -> Any:
    """Try again after a fault that may pass."""
    for seconds in PAUSES:
        try:
            return action(url)
        except Exception as error:  # each file system has its own kinds
            cause = _cause(error)
            if isinstance(cause, CapzooError | FileNotFoundError) or getattr(cause, "status", 0) in range(400, 405):
                raise
        time.sleep(seconds)
    return action(url)


def reason(error: Exception, source: str) -> str:
    """Why a path or a URL could not be read. Libraries quote the URL, so they are quoted only if it is public."""
    cause = _cause(error)
    if status := getattr(cause, "status", None):
        return f"the server answered with status {status}"
    if isinstance(cause, FileNotFoundError):
        return "no such file or folder"
    if isinstance(cause, CapzooError) or public_name(source) == source:
        return getattr(cause, "strerror", None) or first_line(cause)
    return f"could not be fetched ({type(cause).__name__})"


def _cause(error: Exception) -> Any:
    """fsspec reports any failure to reach a web server as a missing file."""
    is_from_the_web = isinstance(error, FileNotFoundError) and str(error).startswith("http")
    return (error.__cause__ or error) if is_from_the_web else error
