"""The Docker Engine API, with every failure turned into a cause and a fix."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import docker
import requests
import urllib3
from docker.errors import APIError, DockerException, NotFound
from docker.utils import kwargs_from_env

from club.errors import ClubError
from club.rig.containers import Container
from club.rig.endpoint import docker_endpoint


class DockerLost(ClubError):
    """The daemon does not answer, as opposed to answering no."""


class DockerRuntime:
    def __init__(self, environ: Mapping[str, str] = os.environ) -> None:
        self.endpoint = docker_endpoint(environ)
        with self.calling("connect"):
            options = kwargs_from_env({**environ, "DOCKER_HOST": self.endpoint})
            self.api: Any = docker.APIClient(**options)

    @contextmanager
    def calling(self, action: str) -> Iterator[None]:
        try:
            yield
        except APIError as error:
            message = f"Docker could not {action}: {error.explanation or error}"
            raise ClubError("docker_refused", message, "See `docker info` and `journalctl -u docker`.") from None
        except (DockerException, requests.RequestException, urllib3.exceptions.HTTPError) as error:
            if "PermissionError" in str(error):
                hint = "Run `sudo usermod -aG docker $USER`, then log in again."
                raise DockerLost("docker_permission", f"This user may not open {self.endpoint}.", hint) from None
            hint = "Start it with `sudo systemctl start docker`, or install Docker Engine."
            raise DockerLost("no_docker", f"No Docker engine answers at {self.endpoint}.", hint) from None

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
        with self.calling("inspect a container"), suppress(NotFound):
            return Container.inspected(self.api.inspect_container(container_id))
        return None

    def image(self, name: str) -> dict[str, Any] | None:
        with self.calling(f"look for the image {name}"), suppress(NotFound):
            return dict(self.api.inspect_image(name))
        return None

    def pull(self, name: str) -> Iterator[tuple[int, int]]:
        """Yields the bytes downloaded, and the bytes of the layers that have begun."""
        layers: dict[str, tuple[int, int]] = {}
        with self.calling(f"pull {name}"):
            for event in self.api.pull(name, stream=True, decode=True):
                if "error" in event:  # it has answered 200 by then
                    raise APIError("", explanation=event["error"])
                detail, layer = event.get("progressDetail") or {}, event.get("id", "")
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

    def start(self, container: Container) -> None:
        with self.calling("start the container"):
            self.api.start(container.id)

    def stop(self, container: Container, grace_s: int) -> None:
        with self.calling("stop the container"), suppress(NotFound):
            if container.status == "paused":
                self.api.unpause(container.id)
            self.api.stop(container.id, timeout=grace_s)

    def remove(self, container_id: str) -> None:
        with self.calling("remove a container"), suppress(NotFound):
            self.api.remove_container(container_id, force=True, v=True)

    def set_restart_policy(self, container: Container, policy: str) -> None:
        with self.calling("set the restart policy"):
            self.api.update_container(container.id, restart_policy={"Name": policy})

    def pids(self, container: Container) -> set[int]:
        """Of all its processes: under `init`, the engine is not the first."""
        with self.calling("list a container's processes"), suppress(APIError):
            table = self.api.top(container.id)
            return {int(row[table["Titles"].index("PID")]) for row in table["Processes"] or ()}
        return set()

    def log(
        self, container: Container, tail: int | None = None, follow: bool = False, since: float | None = None
    ) -> Iterator[bytes]:
        """In pieces of bounded size."""
        since = max(container.log_begins_at if since is None else since, 1)
        with self.calling("read the log"), suppress(NotFound):
            yield from self.api.logs(
                container.id, stream=True, follow=follow, since=since, tail="all" if tail is None else tail
            )

    def try_cards(
        self, image: str, devices: Sequence[str], driver: str, variables: Mapping[str, str], labels: Mapping[str, str]
    ) -> str | None:
        """Docker's complaint, if it cannot hand these cards to this image. Only a start shows that, not a create."""
        request = docker.types.DeviceRequest(driver=driver, device_ids=list(devices), capabilities=[["gpu"]])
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
                self.remove(probe)
        return None
