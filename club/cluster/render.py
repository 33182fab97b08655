"""`club render --target kubernetes`: objects to apply by hand. They lack club's labels, so club leaves them alone."""

from club.cluster import manifests
from club.cluster.names import SERVICE
from club.cluster.workload import Workload
from club.engines.settings import Settings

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
