"""Remote places that hold a registry or a bundle, each reached through its own client library, imported on use.

A source is `pinned` if its `address` always means the same files. Its `fetch` downloads a file, unchecked, into
`folder`, and stops soon after `most_bytes` if the client can.
"""

import os
import re
from functools import cached_property
from pathlib import Path
from typing import Any

from capzoo.errors import CapzooError, first_line
from capzoo.progress import progress_bar

TIMEOUTS = (5, 60)  # seconds to connect, and between two pieces of an answer


class MissingError(CapzooError):
    """The source answered that it has no such file."""


class UnreachableError(CapzooError):
    """The source gave no usable answer, so an earlier download may stand in."""


class Web:
    def __init__(self, address: str) -> None:
        self._url, self.pinned = address.rstrip("/"), False
        self.address = re.sub(r"//[^/]*@", "//", self._url, count=1)  # messages must not show a password

    def fetch(self, file: str, folder: Path, most_bytes: int) -> Path:
        import requests

        where, target = f"{self.address}/{file}", folder / Path(file).name
        try:
            with requests.get(f"{self._url}/{file}", stream=True, timeout=TIMEOUTS) as response:
                if (status := response.status_code) != 200:
                    kind = MissingError if status == 404 else UnreachableError if status >= 500 else CapzooError
                    raise kind(f"{where} answered {status} {response.reason}. Check the address.")
                size = response.headers.get("Content-Length", "")
                bar = progress_bar(file, int(size) if size.isdecimal() else None, unit="B", delay=0.5)
                bar.unit_scale = True
                with bar, target.open("wb") as output:
                    for piece in response.iter_content(2**16):
                        bar.update(output.write(piece))
                        if output.tell() > most_bytes:
                            break
        except requests.exceptions.ChunkedEncodingError as error:
            raise UnreachableError(f"The download of {where} was cut short. Try again.") from error
        except requests.RequestException as error:
            reason = type(error).__name__
            raise UnreachableError(f"Cannot reach {where} ({reason}). Check the address and the connection.") from error
        return target


class Hub:
    def __init__(self, repository: str, revision: str | None) -> None:
        self.address = f"hf://{repository}" + (f"@{revision}" if revision else "")
        self._repository, self._revision = repository, revision
        self.pinned = bool(re.fullmatch(r"[0-9a-f]{40}", revision or ""))

    def fetch(self, file: str, folder: Path, most_bytes: int) -> Path:
        from huggingface_hub import errors, get_hf_file_metadata, hf_hub_download, hf_hub_url

        try:
            # This fails at once when offline, where the download would keep trying. It also fixes the commit, so that
            # all files are of one version.
            found = get_hf_file_metadata(hf_hub_url(self._repository, file, revision=self._revision))
            self._revision = found.commit_hash or self._revision
            return Path(hf_hub_download(self._repository, file, revision=self._revision, local_dir=folder))
        except errors.GatedRepoError as error:
            raise CapzooError(f"{self.address} is gated. Ask for access on its page, and `hf auth login`.") from error
        except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError) as error:
            raise CapzooError(
                f"There is no {self.address} on the Hub, or it is private. Check the address, or `hf auth login`."
            ) from error
        except Exception as error:  # the Hub's client lets those of its HTTP and Xet clients through
            # The status decides, because a mirror of the Hub does not say which kind of 404 it gives.
            if isinstance(error, errors.HfHubHTTPError) and error.response.status_code == 404:
                raise MissingError(f"{self.address} has no file {file}. Upload the whole folder.") from error
            reason = first_line(error).rstrip(".")
            raise UnreachableError(f"Cannot download {file} from {self.address}: {reason}.") from error


class Artifact:
    """A Weights & Biases artifact."""

    def __init__(self, name: str) -> None:
        self.address, self._name = f"wandb://{name}", name
        self.pinned = bool(re.search(r":v\d+$", name))

    @cached_property
    def _artifact(self) -> Any:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        return wandb.Api().artifact(self._name)

    def fetch(self, file: str, folder: Path, most_bytes: int) -> Path:
        try:
            if file in self._artifact.manifest.entries:
                return Path(self._artifact.get_entry(file).download(str(folder), skip_cache=True))
        except Exception as error:  # wandb does not tell a missing artifact from a missing connection by type
            reason = first_line(error).rstrip(".")
            raise UnreachableError(f"Cannot download {self.address}: {reason}. Check it, or `wandb login`.") from error
        raise MissingError(f"{self.address} has no file {file}. Only bundles can be loaded from W&B.")


Source = Web | Hub | Artifact


def is_address(text: str) -> bool:
    return bool(re.match(r"[A-Za-z][A-Za-z0-9+]+://", text))


def parse_address(address: str, *, of_model: bool) -> tuple[Source, str | None]:
    """The source and, where the address of a model ends in one, the model's name in that registry."""
    scheme, _, rest = address.rstrip("/").partition("://")
    match scheme.lower():
        case "http" | "https":
            rest = rest.removesuffix("/index.json")
            parent, _, name = rest.rpartition("/")
            return (Web(f"{scheme}://{parent}"), name) if of_model and parent else (Web(f"{scheme}://{rest}"), None)
        case "hf" if found := re.fullmatch(r"([^/@]+/[^/@]+)(?:/([^/@]+))?(?:@(.+))?", rest):
            if of_model or not found[2]:
                return Hub(found[1], found[3]), found[2]
        case "wandb" if re.fullmatch(r"[^/:]+/[^/:]+/[^/:]+:[^/:]+", rest):
            return Artifact(rest), None
    raise CapzooError(
        f"{address} is not an address that capzoo knows. They are https://host/folder, hf://org/repo[@revision] and "
        "wandb://entity/project/name:version."
    )
