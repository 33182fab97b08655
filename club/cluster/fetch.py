"""The init container that fills a node's folder, or a claim, with a variant's weights."""

from pathlib import Path, PurePosixPath

from club.base.secrets import find_secrets
from club.cluster.names import FETCH_CONTAINER, HUB_TOKEN_SECRET
from club.engines.base import Json
from club.errors import BadInput
from club.pull.revisions import Revisions
from club.pull.weights import one_copy
from club.variants.resolved import ResolvedVariant

SCRIPT = Path(__file__).with_name("fetch_weights.sh")


def fetch_container(resolved: ResolvedVariant, revisions: Revisions) -> Json:
    """The hub is asked now, so that every pod gets the same files."""
    command = ["sh", "-c", SCRIPT.read_text(encoding="utf-8"), FETCH_CONTAINER, *_wanted_files(resolved, revisions)]
    token = {"secretKeyRef": {"name": HUB_TOKEN_SECRET, "key": "token", "optional": True}}
    return {
        "name": FETCH_CONTAINER,
        "image": resolved.settings.fetch_image,
        "command": [word.replace("$", "$$") for word in command],
        "env": [{"name": "HF_TOKEN", "valueFrom": token}],
        "securityContext": {"runAsUser": 0},  # a new folder or claim belongs to root
    }


def _wanted_files(resolved: ResolvedVariant, revisions: Revisions) -> list[str]:
    words = []
    for file in resolved.files.values():
        if file.known and file.known.repo and not file.known.recipe:
            path = PurePosixPath(file.in_container)
            folder = path.parent if file.known.file else path
            commit = revisions.commit_for(file.known, latest=False)
            for remote in one_copy(revisions.hub.files(file.known, latest=False, commit=commit), resolved):
                if find_secrets(remote.url):
                    message = "HF_ENDPOINT holds a password, which a Deployment would show to all who can read it."
                    raise BadInput(
                        "bad_setting", message, f"Give the mirror a token, in the Secret {HUB_TOKEN_SECRET}."
                    )
                words += [remote.url, str(folder / remote.name), remote.sha256 or "-"]
            if commit:
                revisions.record(file.known, commit, moving=revisions.is_moving(file.known))
        elif file.key == "weights":
            message = f"club knows no download for the weights of {resolved.variant.name}."
            raise BadInput("no_source", message, "Copy them to the nodes, and leave out --pull and fetch_weights.")
    return words
