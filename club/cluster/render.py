"""`club render --target kubernetes`: objects to apply by hand. They lack club's labels, so club leaves them alone."""

from dataclasses import replace

from club.base.paths import Home
from club.base.progress import Progress
from club.cluster import manifests
from club.cluster.fetch import fetch_container
from club.cluster.names import SERVICE
from club.cluster.workload import Workload, workload_of
from club.engines.settings import Settings
from club.pull.hub import Hub
from club.pull.revisions import Revisions
from club.settings.environment import Environment
from club.variants.resolved import ResolvedVariant

_SELECTOR = {"app.kubernetes.io/name": SERVICE}


def render(workload: Workload, settings: Settings) -> str:
    """Every variant has the same names, so that applying one replaces another."""
    objects = [
        *manifests.config_maps(workload, SERVICE),
        manifests.deployment(workload, SERVICE, _SELECTOR, settings.replicas),
        manifests.service(settings.port, settings.service_type, _SELECTOR),
    ]
    for item in objects:
        item["metadata"] |= {"namespace": settings.namespace} if settings.namespace else {}
    return manifests.as_yaml(workload.spec.variant, objects)


def notes(workload: Workload, settings: Settings) -> list[str]:
    """What the user must see to before applying them."""
    found = []
    if workload.needs.cards and settings.runtime_class == "auto":
        found.append("On k3s, add --set runtime_class=nvidia, or the pods get no card.")
    if not (settings.weights_claim or settings.fetch_weights):
        found.append(f"Each node needs the weights in {settings.model_dir}; --set fetch_weights=on downloads them.")
    if workload.has_key:
        namespace = f" -n {settings.namespace}" if settings.namespace else ""
        command = f"kubectl{namespace} create secret generic {SERVICE} --from-literal {manifests.KEY_ENTRY}=KEY"
        found.append(f"The API key is not in the manifests. Store it with: {command}")
    return found


def workload_for(resolved: ResolvedVariant, home: Home, environment: Environment, progress: Progress) -> Workload:
    """With the container that downloads the weights, if the variant asks for one."""
    made, warnings = workload_of(resolved, home)
    for warning in warnings:
        progress.warn(warning)
    if not resolved.settings.fetch_weights:
        return made
    hub = Hub(environment, progress, resolved.settings.download_timeout)
    return replace(made, fetch=fetch_container(resolved, Revisions(home, hub)))
