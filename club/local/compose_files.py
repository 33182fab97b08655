"""The files of a new stack: renders them, compares them with the running stack's, and creates the container."""

import re
import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import yaml

from club.backend.labels import labels_for
from club.base.files import make_private_folder, write_private
from club.base.paths import COMPOSE_FILE, SLOTS_FOLDER
from club.engines.vllm.sleep_middleware import TOKEN_VARIABLE
from club.errors import BadInput
from club.fit.history import shape_of
from club.local.plan import NewStack, Plan
from club.local.volumes import remember_volumes, with_lasting_volumes
from club.rig.compose import PROJECT_LABEL
from club.stacks.inputs import Inputs, copy_small_files
from club.stacks.overrides import save_overrides
from club.stacks.session import Session
from club.stacks.stack import Stack
from club.variants.render import render, secret_variables


@dataclass(frozen=True)
class ComposeFiles:
    new: NewStack
    text: str
    inputs: Inputs

    @classmethod
    def render(cls, session: Session, plan: Plan) -> "ComposeFiles":
        assert plan.new is not None, "only a switch renders"
        new = with_lasting_volumes(session, plan.new)
        labels = labels_for(new.resolved, session.home, new.placement.uuids)
        text = render(new.resolved, session.home, new.placement.uuids, labels, _variables(new))
        return cls(new, text, Inputs.of(new.resolved, text))

    def already_serving(self, session: Session, plan: Plan) -> Stack | None:
        """The running stack, if the switch would only replace it with an identical one."""
        if len(plan.outgoing) != 1:
            return None
        [stack] = plan.outgoing
        is_same = stack in plan.snapshot.usable and self._started(session, stack)
        return stack if is_same and stack.client().is_healthy() else None

    def asleep(self, session: Session, plan: Plan) -> Stack | None:
        """The sleeper that is identical to the stack that the switch would create."""
        return next((stack for stack in reversed(plan.snapshot.sleeping) if self._started(session, stack)), None)

    def _started(self, session: Session, stack: Stack) -> bool:
        """Whether `stack` was started from these same files, key and image."""
        if not self._has_same_key(stack):
            return False
        if self.new.image and self.new.image.id != stack.container.image_id:
            return False
        with suppress(OSError, UnicodeDecodeError, yaml.YAMLError):
            text = (session.folder(stack.key) / COMPOSE_FILE).read_text(encoding="utf-8")
            if yaml.safe_load(text) == yaml.safe_load(self.text):  # a new release may lay the file out differently
                recorded = Inputs.load(session.folder(stack.key))
                return recorded == self.inputs if recorded else not self.inputs.newer_than(stack.container.started_at)
        return False

    def _has_same_key(self, stack: Stack) -> bool:
        """A compose file's secrets are compared as part of the inputs."""
        api_key = self.new.resolved.settings.api_key
        return self.new.resolved.service is not None or stack.api_key == (api_key and api_key.value)

    def new_key(self) -> str:
        """Every boot is a new Compose project, because recreating a container crashes Compose 1.29 on new Dockers."""
        name = re.sub("[^a-z0-9]+", "-", self.new.resolved.variant.name)[:40].strip("-")
        return f"club-{name}-{secrets.token_hex(3)}"

    def create_container(self, session: Session, key: str, lock: int) -> Stack:
        """Compose inherits `lock`, so that no other switch starts while it outlives a killed club."""
        folder = session.folder(key)
        write_private(folder / COMPOSE_FILE, self.text)
        copy_small_files(folder, self.new.resolved, self.text)
        if self.new.resolved.settings.keep_cache:
            make_private_folder(folder / SLOTS_FOLDER)
        self.inputs.save(folder)
        save_overrides(folder, self.new.resolved, shape_of(self.new.resolved))
        remember_volumes(session.home, self.new)
        variables = dict(secret_variables(self.new.resolved))
        if self.new.resolved.settings.sleep:  # like the API key, it is kept only in the container's environment
            variables[TOKEN_VARIABLE] = secrets.token_hex(32)
        session.runtime.create(session.compose, folder / COMPOSE_FILE, variables, keep_open=[lock])
        return _find_created(session, key)


def _variables(new: NewStack) -> Mapping[str, str]:
    """Sleep adds to PYTHONPATH, so the file must repeat what the image has there."""
    python_path = new.image.variables.get("PYTHONPATH") if new.image and new.resolved.settings.sleep else None
    return {**new.variables, "PYTHONPATH": python_path} if python_path else new.variables


def _find_created(session: Session, key: str) -> Stack:
    containers = session.runtime.containers(f"{PROJECT_LABEL}={key}")
    stack = session.read_stacks().stacks.get(key)
    if stack is None or len(containers) != 1:
        for container in containers:
            session.runtime.remove(container.id)
        message = "The template must give exactly one service, with club's labels and a published port."
        raise BadInput("bad_template", message, 'Start it with {% extends "built-in/base.yaml.j2" %}.')
    return stack
