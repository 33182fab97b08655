"""Log lines that name the cause of a failed boot."""

import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from club.errors import Problem
from club.settings.command import SwitchCommand


class LogPattern(NamedTuple):
    """`cause` and `fix` may use the pattern's groups as {0}, {1}, {variant}, and the failed command as {switch}."""

    code: str
    pattern: str
    cause: str
    fix: str


# In each list the first match wins, so a cause comes before what follows from it.
HOST_FAILURES = (
    LogPattern(
        "no_gpu_runtime",
        "could not select device driver|unknown (?:or invalid )?runtime",
        "Docker cannot hand a GPU to a container.",
        "Install the NVIDIA Container Toolkit, run `sudo nvidia-ctk runtime configure`, and restart Docker.",
    ),
    LogPattern(
        "no_cdi_spec",
        "unresolvable CDI devices",
        "Docker has no CDI description of the card.",
        "Run `sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`.",
    ),
    LogPattern(
        "unknown_card",
        "nvidia-container-cli: device error",
        "The NVIDIA runtime does not know the chosen card.",
        "Pick one from `nvidia-smi -L`, or run `{switch} --set gpu=auto`.",
    ),
    LogPattern(
        "driver_mismatch",
        "(?i:Driver/library version mismatch)|unsupported display driver / cuda driver combination",
        "The NVIDIA library and the loaded driver differ in version, as after an upgrade without a reboot.",
        "Reboot. If that does not help, remove VLLM_ENABLE_CUDA_COMPATIBILITY and LD_LIBRARY_PATH from env.",
    ),
    LogPattern(
        "driver_too_old",
        "forward compatibility was attempted on non supported HW|unsatisfied condition: cuda>="
        "|driver version is insufficient|PTX was compiled with an unsupported toolchain"
        "|NVIDIA driver on your system is too old",
        "The image's CUDA is newer than the driver.",
        "Update the NVIDIA driver, or set image to an older build; `club doctor {variant}` names one.",
    ),
    LogPattern(
        "card_not_supported",
        "no kernel image is available for execution",
        "The image has no kernels for this model of card.",
        "Set image to a build that supports it.",
    ),
    LogPattern(
        "card_busy",
        "busy or unavailable",
        "The card takes no further process: it is in exclusive mode, or it has hung.",
        "See `nvidia-smi`. `sudo nvidia-smi -c DEFAULT` ends exclusive mode.",
    ),
    LogPattern(
        "gpu_access_lost",
        "Failed to initialize NVML: Unknown Error",
        "The container lost its GPU, as happens after `systemctl daemon-reload`.",
        "Run `{switch} --force` for a new container.",
    ),
    LogPattern(
        "image_gone",
        "failed to resolve reference|manifest unknown|manifest for .{1,200} not found",
        "The registry does not have that image: nightly tags get purged.",
        "Set image to a release tag.",
    ),
    LogPattern(
        "port_taken",
        "port is already allocated|address already in use",
        "Another program took the port.",
        "Stop it, or run `{switch} --set port=8021`.",
    ),
    LogPattern(
        "name_taken",
        r'container name "?/?([\w.-]+)"? is already in use',
        "A container named {0} is left over.",
        "Take container_name out of your template, or run `docker rm {0}`.",
    ),
    LogPattern(
        "disk_full",
        "(?i:no space left on device)",
        "The disk is full.",
        "Free some space; `docker system df` shows what Docker holds.",
    ),
    LogPattern(
        "no_cuda",
        "failed to initialize CUDA|no usable GPU found|using device CPU|No CUDA GPUs are available"
        "|Failed to infer device type|Found no NVIDIA driver|no CUDA-capable device is detected",
        "The engine found no usable GPU in its container.",
        "Run `club doctor`, which checks the driver and the NVIDIA runtime.",
    ),
)


def recognise(
    text: str, patterns: Sequence[LogPattern], variant: str, assignments: Sequence[str] = ()
) -> Problem | None:
    for known in patterns:
        if found := re.search(known.pattern, text):
            groups = [group for group in found.groups() if group]
            command = SwitchCommand(variant, assignments).without(re.findall(r"--set (\w+)=", known.fix))
            fix = known.fix.format(*groups, switch=command, variant=shlex.quote(variant))
            return Problem(known.code, known.cause.format(*groups), fix)
    return None
