"""The Runtime on a local Docker engine. The SDK is slow to import, so that waits until the first call."""

import errno
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from club.base.waiting import wait_until
from club.errors import ClubError
from club.rig.compose import Compose
from club.rig.containers import NETWORK, Container, parse_variables
from club.rig.runtime import JOB_FOLDER, ConfinedResult, Confinement, DockerLost, Image, Runtime

_NOBODY = "65534:65534"
_NOT_FOUND = 404
_HELD_MEMORY = ("active_anon", "inactive_anon", "unevictable")  # both versions of cgroups count these


class DockerRuntime(Runtime):
    @cached_property
    def endpoint(self) -> str:
        """Chosen once, as the docker command would, so that the SDK and Compose cannot pick different engines."""
        endpoint = os.environ.get("DOCKER_HOST") or _context_endpoint()
        parts = urlsplit(endpoint)
        is_local = parts.scheme != "ssh" and parts.hostname in ("localhost", "127.0.0.1", "::1")
        if parts.scheme != "unix" and not is_local:
            raise ClubError(
                "remote_docker",
                f"Docker is set to {parts.scheme}://{parts.hostname}, but club needs it on this machine.",
                "Run club on the rig itself, or unset DOCKER_HOST and run `docker context use default`.",
            )
        return endpoint

    @cached_property
    def api(self) -> Any:
        from docker import APIClient
        from docker.utils import kwargs_from_env

        with self.calling("connect"):
            return APIClient(**kwargs_from_env({**os.environ, "DOCKER_HOST": self.endpoint}))

    @contextmanager
    def calling(self, action: str, may_be_gone: bool = False) -> Iterator[None]:
        """Turns the SDK's errors into club's."""
        import requests
        import urllib3
        from docker.errors import APIError, DockerException

        try:
            yield
        except APIError as error:
            if not (may_be_gone and error.status_code == _NOT_FOUND):
                raise _refused(action, error.explanation or error) from None
        except (DockerException, requests.RequestException, urllib3.exceptions.HTTPError) as error:
            if os.strerror(errno.EMFILE) in str(error):
                raise ClubError(
                    "too_many_files", "club has run out of file descriptors.", "Raise `ulimit -n`."
                ) from None
            if "PermissionError" in str(error):
                hint = "Run `sudo usermod -aG docker $USER`, then log in again."
                raise DockerLost("docker_permission", f"This user may not open {self.endpoint}.", hint) from None
            hint = "Start it with `sudo systemctl start docker`, or install Docker Engine."
            raise DockerLost("no_docker", f"No Docker engine answers at {self.endpoint}.", hint) from None

    def connect(self) -> str:
        _ = self.api
        return self.endpoint

    def answers(self) -> bool:
        with suppress(ClubError), self.calling("answer"):
            return bool(self.api.ping())
        return False

    def info(self) -> dict[str, Any]:
        with self.calling("describe itself"):
            return dict(self.api.info())

    def containers(self, label: str | None = None, stopped_too: bool = True) -> list[Container]:
        with self.calling("list containers"):
            listed = self.api.containers(all=stopped_too, quiet=True, filters={"label": label} if label else None)
        return [container for entry in listed if (container := self.inspect(entry["Id"]))]

    def inspect(self, container_id: str) -> Container | None:
        with self.calling("inspect a container", may_be_gone=True):
            return Container.inspected(self.api.inspect_container(container_id))
        return None

    def events(self, label: str) -> Iterator[tuple[str, str]]:
        filters = {"label": label, "type": "container", "event": ["start", "die", "pause", "unpause", "destroy"]}
        with self.calling("report events"):
            stream = self.api.events(decode=True, filters=filters)
        return ((event["Actor"]["ID"], event["Action"]) for event in stream)

    def image(self, name: str) -> Image | None:
        with self.calling(f"look for the image {name}", may_be_gone=True):
            found = self.api.inspect_image(name)
            config = found["Config"]
            volumes = tuple(config.get("Volumes") or ())
            return Image(found["Id"], parse_variables(config.get("Env")), found.get("Size") or 0, volumes)
        return None

    def remove_image(self, name: str) -> None:
        with self.calling(f"remove the image {name}", may_be_gone=True):
            self.api.remove_image(name)

    def volumes(self, prefix: str) -> dict[str, int]:
        from docker.errors import create_api_error_from_http_exception
        from requests import HTTPError

        with self.calling("measure its volumes"):
            if not self.api.volumes({"name": prefix})["Volumes"]:  # measuring is slow
                return {}
            # The SDK's df() also measures every image and container, which can take minutes.
            url = f"{self.api.base_url}/v{self.api.api_version}/system/df"
            usage = self.api.get(url, params={"type": "volume"}, timeout=self.api.timeout)
            if not usage.ok:
                raise create_api_error_from_http_exception(HTTPError(response=usage))
            volumes = usage.json()["Volumes"] or ()
        return {each["Name"]: max(0, each["UsageData"]["Size"]) for each in volumes if each["Name"].startswith(prefix)}

    def has_volume(self, name: str) -> bool:
        with self.calling(f"inspect the volume {name}", may_be_gone=True):
            return bool(self.api.inspect_volume(name))
        return False

    def volume_folders(self) -> dict[str, str]:
        with self.calling("list its volumes"):
            volumes = self.api.volumes()["Volumes"] or ()
        devices = {each["Name"]: (each.get("Options") or {}).get("device", "") for each in volumes}
        return {name: device for name, device in devices.items() if device.startswith("/")}

    def remove_volume(self, name: str) -> None:
        with self.calling(f"remove the volume {name}", may_be_gone=True):
            self.api.remove_volume(name)

    def pull(self, name: str) -> Iterator[tuple[int, int]]:
        layers: dict[str, tuple[int, int]] = {}
        with self.calling(f"pull {name}"):
            for event in self.api.pull(name, stream=True, decode=True):
                if "error" in event:  # it has answered 200 by then
                    raise _refused(f"pull {name}", event["error"])
                detail = event.get("progressDetail") or {}
                layer = event.get("id", "")
                if event.get("status") == "Downloading" and detail.get("total"):
                    layers[layer] = (detail.get("current", 0), detail["total"])
                elif event.get("status") == "Download complete" and layer in layers:
                    layers[layer] = (layers[layer][1],) * 2
                if layers:
                    yield sum(done for done, _ in layers.values()), sum(total for _, total in layers.values())

    def import_image(self, archive: Path, name: str, changes: Sequence[str]) -> None:
        repository, _, tag = name.partition(":")
        with self.calling(f"import the image {name}"):
            answer = self.api.import_image_from_file(str(archive), repository, tag, changes=list(changes))
        if self.image(name) is None:
            raise ClubError("docker_refused", f"Docker could not import {name}: {answer}", "Check its disk space.")

    def find_compose(self, chosen: str | None) -> Compose:
        return Compose.find(chosen)

    def create(self, compose: Compose, file: Path, secrets: Mapping[str, str], keep_open: Sequence[int]) -> None:
        compose.create(file, self.endpoint, secrets, keep_open)

    def start(self, container: Container) -> None:
        now = self.inspect(container.id)
        with self.calling("start the container"):
            if now and now.is_disconnected:
                self.api.connect_container_to_network(container.id, NETWORK)
            self.api.start(container.id)

    def suspend(self, container: Container) -> None:
        with self.calling("suspend the container"):
            self.api.disconnect_container_from_network(container.id, NETWORK)
            self.api.pause(container.id)

    def resume(self, container: Container) -> None:
        with self.calling("resume the container"):
            self.api.unpause(container.id)
            self.api.connect_container_to_network(container.id, NETWORK)

    def stop(self, container: Container, grace_s: int) -> None:
        with self.calling("stop the container", may_be_gone=True):
            self.api.stop(container.id, timeout=grace_s)

    def remove(self, container_id: str) -> None:
        self._remove(container_id, with_volumes=False)

    def _remove(self, container_id: str, with_volumes: bool) -> None:
        with self.calling("remove a container", may_be_gone=True):
            self.api.remove_container(container_id, force=True, v=with_volumes)

    def set_restart_policy(self, container: Container, policy: str) -> None:
        with self.calling("set the restart policy"):
            self.api.update_container(container.id, restart_policy={"Name": policy})

    def pids(self, container: Container) -> set[int]:
        from docker.errors import APIError

        with self.calling("list a container's processes"), suppress(APIError):  # it has stopped
            table = self.api.top(container.id)
            return {int(row[table["Titles"].index("PID")]) for row in table["Processes"] or ()}
        return set()

    def ram_bytes(self, container: Container) -> int:
        with self.calling("measure a container", may_be_gone=True):
            counters = self.api.stats(container.id, stream=False, one_shot=True)["memory_stats"].get("stats") or {}
            return sum(counters.get(name, 0) for name in _HELD_MEMORY)
        return 0

    def log(
        self, container: Container, tail: int | None = None, follow: bool = False, since: float | None = None
    ) -> Iterator[bytes]:
        since = max(container.log_begins_at if since is None else since, 1)
        with self.calling("read the log", may_be_gone=True):
            yield from self.api.logs(
                container.id, stream=True, follow=follow, since=since, tail="all" if tail is None else tail
            )

    def try_cards(
        self, image: str, devices: Sequence[str], driver: str, variables: Mapping[str, str], labels: Mapping[str, str]
    ) -> str | None:
        from docker.errors import APIError
        from docker.types import DeviceRequest

        request = DeviceRequest(driver=driver, device_ids=list(devices), capabilities=[["gpu"]])
        with self.calling("try the GPU in a container"):
            host = self.api.create_host_config(device_requests=[request], network_mode="none")
            probe = self.api.create_container(
                image, ["--version"], host_config=host, environment=dict(variables), labels=dict(labels)
            )["Id"]
            try:
                self.api.start(probe)
            except APIError as error:
                return str(error.explanation)
            finally:
                self._remove(probe, with_volumes=True)
        return None

    def run_confined(
        self, limits: Confinement, folder: Path, command: Sequence[str], give_up: Callable[[], bool]
    ) -> ConfinedResult:
        from docker.types import LogConfig, Mount

        with self.calling("run the sandbox"):
            host = self.api.create_host_config(
                network_mode="none",
                read_only=True,
                cap_drop=["ALL"],
                security_opt=["no-new-privileges"],
                mem_limit=limits.memory_mib << 20,
                memswap_limit=limits.memory_mib << 20,
                pids_limit=limits.processes,
                cpu_shares=256,  # the engine comes first
                tmpfs={"/tmp": "size=16m,mode=1777"},
                mounts=[Mount(JOB_FOLDER, str(folder), "bind", read_only=True)],
                log_config=LogConfig(type="json-file", config={"max-size": "1m", "max-file": "1"}),
            )
            options = {
                "user": _NOBODY,
                "working_dir": "/tmp",
                "environment": dict(limits.variables),
                "labels": dict(limits.labels),
            }
            made = self.api.create_container(limits.image, entrypoint=list(command), host_config=host, **options)["Id"]
            try:
                self.api.start(made)
                has_ended = wait_until(
                    lambda: give_up() or not ((now := self.inspect(made)) and now.is_up), limits.seconds
                )
                state = self.inspect(made)
                output = self.api.logs(made, tail=5).decode(errors="replace")
                return ConfinedResult(output, not has_ended, bool(state and state.out_of_memory))
            finally:
                self._remove(made, with_volumes=True)


def _refused(action: str, reason: object) -> ClubError:
    message = f"Docker could not {action}: {reason}"
    return ClubError("docker_refused", message, "See `docker info` and `journalctl -u docker`.")


def _context_endpoint() -> str:
    from docker.context import ContextAPI

    hint = "See `docker context ls`, then run `docker context use NAME`."
    try:
        endpoint = ContextAPI.kwargs_from_context().get("base_url")
    except Exception as error:  # noqa: BLE001 - the SDK raises plain Exception for a corrupt context
        raise ClubError("no_docker", f"The current Docker context cannot be read: {error}", hint) from None
    if not endpoint:
        raise ClubError("no_docker", "The current Docker context does not exist.", hint)
    return str(endpoint).removeprefix("http+")
