"""Hugging Face's HTTP API. Its own client is heavy, and hides whether a file was checked against a checksum."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from urllib.parse import quote

import requests
import urllib3

from club.base.paths import absolute
from club.base.progress import Progress
from club.engines.settings import Settings
from club.errors import BadInput, ClubError, shorten
from club.pull.retry import Dropped, retrying
from club.settings.environment import Environment
from club.variants.schema import Weights
from club.weights.files import MODULE_FOLDER, weight_files

USUAL_PATIENCE_S = Settings.download_timeout
_TIMEOUT_S = (15, 60)
_MAX_PAGES = 50
_MAX_PAGE_BYTES = 8 << 20
_PLAIN_PATH = re.compile(r"\w[\w.+=@ -]{0,200}(/\w[\w.+=@ -]{0,200}){0,4}", re.ASCII)
_MODULE_FILE = re.compile(rf"{MODULE_FOLDER.pattern}/\w[\w.-]{{0,100}}", re.ASCII)
_OTHER_FORMATS = (".bin", ".pt", ".pth", ".h5", ".msgpack", ".onnx", ".gguf")


@dataclass(frozen=True)
class RemoteFile:
    name: str  # on disk
    url: str
    size: int | None
    sha256: str | None = None
    git_sha1: str | None = None  # what the hub gives for a small file


class Hub:
    def __init__(self, environment: Environment, progress: Progress, patience_s: float = USUAL_PATIENCE_S) -> None:
        self._progress = progress
        self.patience_s = patience_s
        self._endpoint = (environment.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
        if not self._endpoint.startswith(("http://", "https://")):
            raise BadInput("bad_setting", "HF_ENDPOINT is not a web address.", "Write it as https://example.org.")
        token = environment.get("HF_TOKEN") or environment.get("HUGGING_FACE_HUB_TOKEN") or _saved_token(environment)
        if token and not (token.isascii() and token.isprintable()):
            raise BadInput("bad_setting", "HF_TOKEN holds a character that no token has.", "Paste it again.")
        # requests drops this header when a redirect leads to another host.
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    @contextmanager
    def open(self, url: str, start: int = 0, end: int | None = None) -> Iterator[requests.Response]:
        headers = {**self._headers, "Accept-Encoding": "identity"}
        if start or end:
            headers["Range"] = f"bytes={start}-{end - 1 if end else ''}"
        try:
            with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_S) as response:
                if response.status_code >= 400 and response.status_code != 416:
                    raise self._refusal(url, response)
                yield response
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            message = f"The connection to {self._shown(self._endpoint)} failed ({type(error).__name__})."
            raise Dropped("download_failed", message, "Check the network and try again: it resumes.") from None

    def _refusal(self, url: str, response: requests.Response) -> ClubError:
        status = response.status_code
        message = f"{self._shown(url)} answered {status}."
        if status in (401, 403):
            hint = "Check the repository's name. If it is gated or private, run `hf auth login` or set HF_TOKEN."
            return ClubError("download_denied", message, hint)
        if status == 404:
            return ClubError(
                "download_missing",
                message,
                "Check the repository and the file. `club pull --latest` ignores a pinned or recorded revision.",
            )
        if status not in (408, 429) and status < 500:
            return ClubError("download_failed", message, "Try again later.")
        dropped = Dropped("download_failed", message, "Try again later.")
        dropped.status = status
        with suppress(urllib3.exceptions.InvalidHeader):
            dropped.retry_after_s = urllib3.Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
        return dropped

    @staticmethod
    def _shown(url: str) -> str:
        return url.partition("//")[2].rpartition("@")[2]

    def read(self, url: str, start: int, length: int) -> bytes:
        """Less at the end of the file. A mirror that takes no ranges is cut off after what is wanted."""

        def attempt() -> bytes:
            with self.open(url, start, start + length) as response:
                skipped = 0 if response.status_code == 206 else start
                return b"" if response.status_code == 416 else _start_of(response, skipped + length)[skipped:]

        return retrying(attempt, self.patience_s, self._progress)

    def commit(self, repo: str, revision: str) -> str:
        """The commit that a branch or tag names now."""

        def attempt() -> bytes:
            with self.open(
                f"{self._endpoint}/api/models/{quote(repo)}/revision/{quote(revision, safe='')}"
            ) as response:
                return _start_of(response, _MAX_PAGE_BYTES)

        page = retrying(attempt, self.patience_s, self._progress)
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            if re.fullmatch("[0-9a-f]{40}", commit := json.loads(page)["sha"]):
                return str(commit)
        message = f"{self._shown(self._endpoint)} did not name a revision of {repo}."
        raise ClubError("download_failed", message, "Check HF_ENDPOINT, and any proxy.")

    def all_files(self, repo: str, commit: str) -> dict[str, RemoteFile]:
        """By path in the repository, without any that would be unsafe as a path here."""
        listing = f"{self._endpoint}/api/models/{quote(repo)}/tree/{commit}?recursive=true"
        found = self._listed(listing, f"{self._endpoint}/{quote(repo)}/resolve/{commit}/")
        return {path: file for path, file in found.items() if _PLAIN_PATH.fullmatch(path)}

    def files(self, weights: Weights, latest: bool, commit: str | None = None) -> list[RemoteFile]:
        """`commit` stands in for a branch."""
        revision = quote(commit or ("main" if latest or not weights.revision else weights.revision), safe="")
        base = f"{self._endpoint}/{quote(str(weights.repo))}/resolve/{revision}/"
        listing = f"{self._endpoint}/api/models/{quote(str(weights.repo))}/tree/{revision}"
        if weights.file is None:
            found = list(self._listed(listing, base).values())
            if any(file.name == "modules.json" for file in found):
                found += self._module_files(listing, base)
            has_safetensors = any(file.name.endswith(".safetensors") for file in found)
            return [file for file in found if not (has_safetensors and file.name.endswith(_OTHER_FORMATS))]
        folder = PurePosixPath(weights.file).parent
        listed = {}
        try:
            listed = self._listed(f"{listing}/{quote(str(folder))}" if folder.name else listing, base)
        except ClubError as error:  # a mirror may serve files and no listing
            if isinstance(error, Dropped) and error.status is None:
                raise
        remote = [(folder / part.name).as_posix() for part in weight_files(Path("/nonexistent", weights.file))]
        local = [part.name for part in weight_files(Path("/nonexistent", weights.path))]
        pinned = weights.sha256.lower() if weights.sha256 and not latest and len(remote) == 1 else None
        files = [listed.get(path, RemoteFile("", base + quote(path), None)) for path in remote]
        if len(local) != len(remote):
            raise BadInput(
                "bad_file", f"{weights.path} and {weights.file} differ in their parts.", "Give both one name."
            )
        return [
            RemoteFile(name, file.url, file.size, pinned or file.sha256, file.git_sha1)
            for name, file in zip(local, files, strict=True)
        ]

    def _module_files(self, listing: str, base: str) -> list[RemoteFile]:
        """sentence-transformers keeps its pooling in a subfolder. Without that, vLLM would pool in another way."""
        found = self._listed(f"{listing}?recursive=true", base)
        return [replace(file, name=path) for path, file in found.items() if _MODULE_FILE.fullmatch(path)]

    def data_files(self, repo: str, folder: str = "") -> dict[str, RemoteFile]:
        """Of a data set, by path."""
        listing = f"{self._endpoint}/api/datasets/{repo}/tree/main/{folder}".rstrip("/")
        return self._listed(listing, f"{self._endpoint}/datasets/{repo}/resolve/main/")

    def _listed(self, url: str, base: str) -> dict[str, RemoteFile]:
        """By path in the repository."""
        return retrying(lambda: self._read_listing(url, base), self.patience_s, self._progress)

    def _read_listing(self, url: str | None, base: str) -> dict[str, RemoteFile]:
        found: dict[str, RemoteFile] = {}
        for _ in range(_MAX_PAGES):
            if not (url and url.startswith(self._endpoint + "/")):
                return found
            with self.open(url) as response:
                try:
                    for entry in json.loads(_start_of(response, _MAX_PAGE_BYTES)):
                        path = entry["path"]
                        large = entry.get("lfs")
                        name = PurePosixPath(path).name  # so that no name can lead out of the folder
                        if entry["type"] == "file" and name and not name.startswith("."):
                            sums = (str(large["oid"]), None) if large else (None, entry.get("oid"))
                            found[path] = RemoteFile(name, base + quote(path), int(entry["size"]), *sums)
                except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
                    message = f"{shorten(self._shown(url), 200)} did not answer with a list of files."
                    raise ClubError("download_failed", message, "Check HF_ENDPOINT, and any proxy.") from None
                url = response.links.get("next", {}).get("url")
        raise ClubError(
            "download_failed", f"The list of files has over {_MAX_PAGES} pages.", "Is it the right repository?"
        )


def _start_of(response: requests.Response, length: int) -> bytes:
    start = bytearray()
    for piece in response.iter_content(1 << 16):
        start += piece
        if len(start) >= length:
            break
    return bytes(start[:length])


def _saved_token(environment: Environment) -> str | None:
    """The one that `hf auth login` keeps."""
    if environment.is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"):
        return None
    folder = environment.get("HF_HOME") or f"{environment.get('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
    with suppress(OSError, UnicodeDecodeError):
        token = absolute(environment.get("HF_TOKEN_PATH") or f"{folder}/token").read_text(encoding="ascii").strip()
        return token if token.isprintable() else None
    return None
