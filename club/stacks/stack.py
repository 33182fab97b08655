"""A container of this home, read through its labels."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from club.base import shell
from club.base.paths import Home
from club.engines import ENGINE_NAMES, Engine, engine_named
from club.engines.base import flag_values
from club.engines.client import Client
from club.rig.compose import PROJECT_LABEL
from club.rig.containers import Container
from club.rig.runtime import Runtime
from club.stacks.sleep_record import SleepRecord
from club.stacks.spec import CARDS_LABEL, HOME_LABEL, StackSpec

CLUB3090_PREFIX = "original-"  # of the keys of club-3090's containers; it is stored in state.json


@dataclass(frozen=True)
class Stack:
    key: str  # its Compose project, which is also its folder's name
    container: Container
    spec: StackSpec
    engine: Engine
    sleep_record: SleepRecord = field(default_factory=SleepRecord)

    @classmethod
    def of(cls, container: Container) -> "Stack | None":
        spec = StackSpec.from_labels(container.labels)
        if spec.engine not in ENGINE_NAMES or PROJECT_LABEL not in container.labels or not container.ports:
            return None
        if CARDS_LABEL in container.labels:
            container = replace(container, cards=tuple(container.labels[CARDS_LABEL].split()))
        ports = tuple(sorted(container.ports, key=lambda port: port.number != spec.port))
        return cls(container.labels[PROJECT_LABEL], replace(container, ports=ports), spec, engine_named(spec.engine))

    @property
    def variant(self) -> str:
        return self.spec.variant

    @property
    def is_ours(self) -> bool:
        """If not, club-3090 started it."""
        return not self.key.startswith(CLUB3090_PREFIX)

    @property
    def awake_since(self) -> float:
        """When it last started or woke."""
        return max(self.container.started_at, self.sleep_record.woke_at)

    @property
    def url(self) -> str:
        return self.container.ports[0].url

    @property
    def port(self) -> int:
        return self.container.ports[0].number

    @property
    def api_key(self) -> str | None:
        command = self._command_line
        variables = shell.script_variables(command, self.container.variables)
        given = next(iter(flag_values(shell.split_scripts(command), "--api-key")), "")
        in_command = shell.expanded(given, command, variables).partition(",")[0]
        in_variable = variables.get(self.engine.key_variable)
        if shell.has_script(command) and in_command.startswith(("$", "`")):  # only the script can work it out
            return in_variable or in_command
        return in_command or in_variable

    @property
    def _command_line(self) -> tuple[str, ...]:
        return (*self.container.entrypoint, *self.container.command)

    @property
    def served_names(self) -> list[str]:
        names = (self.spec.model, *self.engine.served_names_in(self._command_line))
        return list(dict.fromkeys(filter(None, names)))

    def client(self, api_key: str | None = None) -> Client:
        return Client(self.url, api_key or self.api_key, self.engine, self.spec.think_format)


def home_containers(runtime: Runtime, home: Home) -> list[Container]:
    return runtime.containers(f"{HOME_LABEL}={home.label}")


def find_stacks(runtime: Runtime, home: Home) -> dict[str, Stack]:
    """By key, stopped ones too, in the order that they last started or woke."""
    stacks = [
        replace(stack, sleep_record=SleepRecord.load(home.state / "stacks" / stack.key)) if stack.spec.sleep else stack
        for stack in filter(None, map(Stack.of, home_containers(runtime, home)))
    ]
    return {stack.key: stack for stack in sorted(stacks, key=lambda stack: stack.awake_since)}


def names(stacks: Iterable[Stack]) -> str:
    return " and ".join(stack.variant for stack in stacks)
