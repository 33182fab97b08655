"""One namespace of a cluster, through the official client. Objects are plain JSON."""

import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from email.utils import parsedate_to_datetime
from typing import Any

import urllib3
import yaml

from club import __version__
from club.cluster.names import OURS
from club.engines.base import Json
from club.errors import BadInput, ClubError, Refused, missing_extra, shorten, suggest
from club.settings.kubernetes import object_name

try:
    from kubernetes import client, config, stream
except ImportError as error:
    raise missing_extra("kubernetes", error) from None

_TIMEOUT_S = (5, 30)  # to connect, and to answer
OUTAGE_S = 30  # an API server that restarts is back within this time
_OUTAGE_STATUSES = (None, 429, 502, 503, 504)
_GROUPS = {
    "deployments": "apps",
    "leases": "coordination.k8s.io",
    "runtimeclasses": "node.k8s.io",
    "selfsubjectaccessreviews": "authorization.k8s.io",
}
_CLUSTER_WIDE = ("namespaces", "nodes", "runtimeclasses", "selfsubjectaccessreviews")
FORBIDDEN = 403
OUR_LABELS = ",".join(f"{key}={value}" for key, value in OURS.items())


class ApiError(ClubError):
    """`status` is None when no answer came."""

    def __init__(self, code: str, message: str, hint: str, status: int | None = None) -> None:
        super().__init__(code, message, hint)
        self.status = status


def group_of(resource: str) -> str:
    return _GROUPS.get(resource, "")


def is_ours(item: Json) -> bool:
    return OURS.items() <= dict(item["metadata"].get("labels", {})).items()


class Cluster:
    def __init__(self, typed: str) -> None:
        """`typed` is CONTEXT or CONTEXT/NAMESPACE."""
        files = os.environ.get("KUBECONFIG") or "~/.kube/config"
        self.typed = typed
        self._configuration = client.Configuration(retries=urllib3.Retry(2, read=False, backoff_factor=0.5))
        try:
            contexts = {each["name"]: each["context"] for each in config.list_kube_config_contexts(files)[0]}
            self.context, self.namespace = _split(typed, contexts)
            config.load_kube_config(files, self.context, self._configuration)
        except (config.ConfigException, yaml.YAMLError, OSError, ValueError, LookupError, TypeError) as error:
            message = f"Cannot use the kubeconfig {files}: {_first_line(error)}"
            hint = (
                "Set KUBECONFIG to your cluster's, with a current context. k3s keeps it in /etc/rancher/k3s/k3s.yaml."
            )
            raise BadInput("bad_kubeconfig", message, hint) from None
        if not self._configuration.verify_ssl:  # as the kubeconfig asks
            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
        self._client = self._new_client()
        self._clock_offset_s = 0.0
        self._silent_since: float | None = None
        self.outlasts_outages = False
        self.guard: Callable[[], AbstractContextManager[None]] = nullcontext  # around each change but the lock's own

    def _new_client(self) -> Any:
        made = client.ApiClient(self._configuration)
        made.user_agent = f"club/{__version__}"
        return made

    def now(self) -> float:
        """By the API server's clock, to a second. Laptops may disagree about the time."""
        return time.time() + self._clock_offset_s

    def wait_for_server(self) -> None:
        self._json("GET", "/version")

    def get(self, resource: str, name: str) -> Json | None:
        with _unless_missing():
            return self._json("GET", self._path(resource, name))
        return None

    def get_ours(self, resource: str, name: str) -> Json | None:
        found = self.get(resource, name)
        if found and not is_ours(found):
            message = f"The namespace {self.namespace} has a {found['kind']} named {name} that club does not manage."
            raise Refused("not_ours", message, f"Delete it, or use another namespace: --kube {self.context}/NAMESPACE.")
        return found

    def read_list(self, resource: str, everywhere: bool = False, **query: str) -> Json:
        return self._json("GET", self._path(resource, everywhere=everywhere), query)

    def list_if_allowed(self, resource: str, **query: str) -> list[Json] | None:
        """Across the whole cluster, where a user of one namespace may not look."""
        try:
            return list(self.read_list(resource, everywhere=True, **query)["items"])
        except ApiError as error:
            if error.status != FORBIDDEN:
                raise
        return None

    def create(self, resource: str, body: Json, dry_run: bool = False) -> Json:
        return self._change("POST", resource, "", body, {"dryRun": "All"} if dry_run else {})

    def apply(self, resource: str, body: Json, dry_run: bool = False) -> Json:
        """Creates or updates it. Fields that others added are kept."""
        query = {"fieldManager": "club", "force": "true"} | ({"dryRun": "All"} if dry_run else {})
        return self._change("PATCH", resource, body["metadata"]["name"], body, query, "application/apply-patch+yaml")

    def patch(self, resource: str, name: str, changes: Json) -> Json | None:
        with _unless_missing():
            return self._change("PATCH", resource, name, changes, {}, "application/merge-patch+json")
        return None

    def delete(self, resource: str, name: str, options: Json | None = None) -> None:
        with _unless_missing():
            self._change("DELETE", resource, name, options, {})

    def stream(self, resource: str, name: str = "", may_idle: bool = False, **query: str) -> Iterator[bytes]:
        """A log or a watch, as it arrives."""
        timeout = (_TIMEOUT_S[0], None) if may_idle else _TIMEOUT_S
        with self._request("GET", self._path(resource, name), query, timeout=timeout) as response:
            yield from response.stream()

    def open_port(self, pod: str, port: int) -> Any:
        """A socket to a port of the pod, through the API server."""
        connect = client.CoreV1Api(self._new_client()).connect_get_namespaced_pod_portforward
        try:  # this call alters its client, so it cannot share one
            return stream.portforward(connect, pod, self.namespace, ports=str(port)).socket(port)
        except client.ApiException as error:
            raise ConnectionError(_first_line(error.reason).partition(" -+-+- ")[0]) from None

    def _path(self, resource: str, name: str = "", everywhere: bool = False) -> str:
        root = f"/apis/{group_of(resource)}/v1" if group_of(resource) else "/api/v1"
        scope = "" if everywhere or resource in _CLUSTER_WIDE else f"/namespaces/{self.namespace}"
        return f"{root}{scope}/{resource}/{name}".rstrip("/")

    def _change(
        self,
        method: str,
        resource: str,
        name: str,
        body: Json | None,
        query: Mapping[str, str],
        kind: str = "application/json",
    ) -> Json:
        with nullcontext() if resource == "leases" else self.guard():
            return self._json(method, self._path(resource, name), query, body, kind)

    def _json(
        self, method: str, path: str, query: Mapping[str, str] = {}, body: Json | None = None, kind: str = ""
    ) -> Json:
        while True:
            try:
                with self._request(method, path, query, body, kind) as response:
                    return dict(json.loads(response.data))
            except ApiError as error:
                if error.status not in _OUTAGE_STATUSES or not self.outlasts_outages:
                    raise
                since = self._silent_since = self._silent_since or time.monotonic()
                if time.monotonic() - since > OUTAGE_S:
                    raise
            time.sleep(1)

    @contextmanager
    def _request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str],
        body: Json | None = None,
        kind: str = "",
        timeout: tuple[float, float | None] = _TIMEOUT_S,
    ) -> Iterator[Any]:
        headers = {"Content-Type": kind} if kind else {}
        try:
            request = self._client.param_serialize(
                method, path, None, list(query.items()), headers, body, auth_settings=["BearerToken"]
            )
            response = self._client.call_api(*request, _request_timeout=timeout).response
            with suppress(KeyError, ValueError):
                self._clock_offset_s = parsedate_to_datetime(response.headers["Date"]).timestamp() - time.time()
            if response.status >= 400:
                raise self._refusal(response.status, response.data)
            self._silent_since = None
            yield response
        except (urllib3.exceptions.HTTPError, client.ApiException, json.JSONDecodeError) as error:
            cause = _first_line(getattr(error, "reason", None) or error).rpartition("): ")[2]
            message = f"The cluster {self.context} does not answer at {self._configuration.host}: {cause}"
            raise ApiError("cluster_unreachable", message, f"Try `{self.kubectl} get nodes`.") from None

    def _refusal(self, status: int, body: bytes) -> ApiError:
        reason = shorten(body.decode(errors="replace"), 200)
        with suppress(ValueError, LookupError, TypeError):
            reason = json.loads(body)["message"]
        hint = "Renew the credentials in your kubeconfig." if status == 401 else "Correct that, and try again."
        return ApiError("cluster_refused", f"The cluster refused: {reason}", hint, status)

    @property
    def kubectl(self) -> str:
        """The start of a command to suggest."""
        return f"kubectl --context {self.context} -n {self.namespace}"


@contextmanager
def _unless_missing() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status != 404:
            raise


def _split(typed: str, contexts: Mapping[str, Json]) -> tuple[str, str]:
    """A context's name may hold a slash itself, as on EKS."""
    if typed in contexts:
        return typed, contexts[typed].get("namespace") or "default"
    context, _, namespace = typed.rpartition("/")
    if context not in contexts:
        message = f"Your kubeconfig has no context {shorten(context or typed)}."
        raise BadInput("unknown_context", message, suggest(context or typed, contexts))
    try:
        return context, object_name(namespace)
    except ValueError as expected:
        raise BadInput("usage", f"--kube: {shorten(namespace)} is not a namespace.", str(expected)) from None


def _first_line(error: object) -> str:
    """Later lines may quote the file, with its credentials."""
    return str(error).partition("\n")[0][:300]
