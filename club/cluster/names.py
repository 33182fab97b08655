"""The names and labels of club's objects. Clusters store them, so they must not change."""

from types import MappingProxyType

SERVICE = "club"
STATE = "club-state"
LOCK = "club-lock"
ENGINE_CONTAINER = "engine"
FETCH_CONTAINER = "fetch-weights"
HUB_TOKEN_SECRET = "hf-token"
CARD_RESOURCE = "nvidia.com/gpu"

OURS = MappingProxyType({"app.kubernetes.io/managed-by": "club"})  # club changes nothing that lacks it
REVISION_LABEL = "club/revision"
TRAFFIC_LABEL = "club/traffic"  # "off" takes one pod out of the Service
REVISION_ANNOTATION = "club/record"
