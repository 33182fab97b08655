"""The candidates in a repository. Only listings, headers and small JSON files are read."""

from functools import cache, partial
from pathlib import PurePosixPath

from club.base.progress import Progress
from club.commands.sources.candidates import Candidate, GgufFile, gguf_files, projector_among, with_quant
from club.commands.sources.source import HubSource
from club.errors import BadInput, ClubError
from club.pull.hub import Hub, RemoteFile
from club.settings.environment import Environment
from club.variants.metadata.description import Description
from club.variants.metadata.from_config import MAX_FILE_BYTES, describe_checkpoint
from club.variants.metadata.from_gguf import describe_gguf
from club.variants.schema import Weights
from club.weights import gguf
from club.weights.files import spare_copy

MAX_HEADER_BYTES = 64 << 20  # Qwen's vocabulary takes 11 MB
_PATIENCE_S = 5
_FIRST_READ_BYTES = 1 << 18


def hub_candidates(source: HubSource, environment: Environment, progress: Progress) -> list[Candidate]:
    progress.working(f"Asking the hub about {source.repo}")
    return Repository(Hub(environment, progress, _PATIENCE_S), source).candidates()


class Repository:
    def __init__(self, hub: Hub, source: HubSource) -> None:
        self._hub = hub
        self._source = source
        self._repo = source.repo
        try:
            self._revision = hub.commit(source.repo, source.revision)
            self._files = hub.all_files(source.repo, self._revision)
        except ClubError as error:
            raise self._explained(error) from None

    def _explained(self, error: ClubError) -> ClubError:
        """The hub answers alike for a repository that is private and for one that does not exist."""
        if error.problem.code in ("download_denied", "download_missing"):
            message = f"The hub has no repository {self._repo} that you may read."
            hint = "Check its name. If it is private or gated, run `hf auth login` or set HF_TOKEN."
            error = BadInput("no_such_source", message, hint)
        if self._source.may_be_typo:
            hint = f"`club list` shows the variants. {error.problem.hint}"
            return BadInput("unknown_variant", f"There is no variant {self._repo!r}. {error}", hint)
        return error

    def candidates(self) -> list[Candidate]:
        sizes = {path: file.size or 0 for path, file in self._files.items()}
        files = gguf_files(sizes)
        shards = {path: size for path, size in sizes.items() if path.endswith(".safetensors") and "/" not in path}
        if self._source.quant:
            files = [with_quant(files, self._source.quant, self._repo)]
        elif shards and "config.json" in sizes:
            spare = spare_copy([path for path in sizes if "/" not in path])
            size = sum(size for path, size in shards.items() if path not in spare)
            weights = Weights(f"hub/{self._repo}", self._repo, revision=self._revision, size_bytes=size)
            return [Candidate(self._repo.partition("/")[2], None, "vllm", weights, None, cache(self._checkpoint))]
        if not files:
            message = f"{self._repo} has neither a GGUF file nor config.json with safetensors."
            raise BadInput("no_such_source", message, "Choose a repository that has, such as one that ends in -GGUF.")
        projector = projector_among(sizes)
        return [self._gguf(file, projector) for file in files]

    def _gguf(self, file: GgufFile, projector: str | None) -> Candidate:
        vision = self._weights(projector, self._files[projector].size) if projector else None
        describe = cache(partial(self._header, self._files[file.path]))
        return Candidate(file.stem, file.quant, "llamacpp", self._weights(file.path, file.size_bytes), vision, describe)

    def _weights(self, file: str, size_bytes: int | None) -> Weights:
        path = f"hub/{self._repo}/{PurePosixPath(file)}"
        return Weights(path, self._repo, file, self._revision, size_bytes=size_bytes)

    def _header(self, file: RemoteFile) -> Description:
        start = b""
        while len(start) < MAX_HEADER_BYTES:
            more = self._read(file, len(start), len(start) or _FIRST_READ_BYTES)
            start += more
            try:
                return describe_gguf(gguf.parse_header(start))
            except gguf.CutOff:
                if not more:
                    break
            except ValueError:
                break
        message = f"{file.name} in {self._repo} has no valid GGUF header within {MAX_HEADER_BYTES >> 20} MiB."
        raise BadInput("broken_weights", message, "Choose another file or repository.")

    def _checkpoint(self) -> Description:
        def read(name: str) -> bytes | None:
            file = self._files.get(name)
            return self._read(file, 0, MAX_FILE_BYTES) if file and 0 < (file.size or 0) <= MAX_FILE_BYTES else None

        found = describe_checkpoint(read, self._repo.partition("/")[2])
        if found is None:
            message = f"config.json in {self._repo} is not valid, or is over {MAX_FILE_BYTES >> 20} MiB."
            raise BadInput("broken_weights", message, "Choose another repository.")
        return found

    def _read(self, file: RemoteFile, start: int, length: int) -> bytes:
        try:
            return self._hub.read(file.url, start, length)
        except ClubError as error:
            if error.problem.code != "download_denied":
                raise
            hint = f"Accept its terms at hf.co/{self._repo}, then run `hf auth login` or set HF_TOKEN."
            raise BadInput("gated", f"{self._repo} is gated, and you do not have access.", hint) from None
