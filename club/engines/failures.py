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
    is_symptom: bool = False  # many faults lead to it, so it counts only if no list names one
    beside: str = ""  # a line that the log must hold as well, and that another pattern matches


_NO_GPU_WARNING = "failed to initialize CUDA|no usable GPU found|using device CPU"

# In each list the first match wins, so a cause comes before what follows from it.
_MACHINE_FAILURES = (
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
        "image_gone",
        "failed to resolve reference|manifest unknown|manifest for .{1,200} not found",
        "The registry does not have that image: nightly tags get purged.",
        "Set image to a release tag.",
    ),
    LogPattern(
        "port_taken",
        "port is already allocated|(?i:address already in use)|couldn't bind HTTP server socket",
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
        "(?i:no space left on device|disk quota exceeded)",
        "The disk is full.",
        "Free some space; `docker system df` shows what Docker holds.",
    ),
    LogPattern(
        "host_memory",
        r"DefaultCPUAllocator: can't allocate memory|std::bad_alloc|\bMemoryError\b"
        r"|(?:mmap failed:|\[Errno 12\]) Cannot allocate memory|Cannot allocate memory \(12\)"
        r"|(?:failed|unable) to allocate (?:CPU\w*|CUDA_Host) buffer",
        "The engine ran out of system RAM.",
        "Free some RAM, or add swap. Under WSL2, raise memory in .wslconfig.",
    ),
    LogPattern(
        "too_many_files",
        r"(?<!`)OSError: \[Errno 24\]|failed to open .{1,500}Too many open files",
        "The engine reached its limit of open files.",
        "Raise nofile under default-ulimits in /etc/docker/daemon.json, and restart Docker.",
    ),
    LogPattern(
        "too_many_threads",
        "can't start new thread|pthread_create failed|Thread creation failed",
        "The engine could not start a thread: a limit on processes was reached, or Docker is very old.",
        "Raise `ulimit -u` and any pids_limit, or update Docker.",
    ),
    LogPattern(
        "no_permission",
        r"PermissionError: \[Errno 13\]|failed to open .{1,500}Permission denied",
        "The engine may not read or write one of its files.",
        "Make the model's files readable (`chmod -R a+rX`). With SELinux, run `chcon -Rt container_file_t` on them.",
    ),
    LogPattern(
        "disk_error",
        "Input/output error",
        "A file could not be read: the disk or the network share has a fault.",
        "See `sudo dmesg`, then run `club pull {variant} --verify`.",
    ),
    LogPattern(
        "wrong_processor",
        "exec format error|Illegal instruction|Fatal glibc error: CPU does not support",
        "The image is built for another kind of processor, or for instructions that this one lacks.",
        "Set image to a build for this machine. In a virtual machine, set the CPU type to host.",
    ),
)
_GPU_FAILURES = (
    LogPattern(
        "driver_mismatch",
        "(?i:Driver/library version mismatch)|unsupported display driver / cuda driver combination"
        "|NVMLError_LibRmVersionMismatch",
        "The NVIDIA library and the loaded driver differ in version, as after an upgrade without a reboot.",
        "Reboot. If that does not help, remove VLLM_ENABLE_CUDA_COMPATIBILITY and LD_LIBRARY_PATH from env.",
    ),
    LogPattern(
        "driver_too_old",
        "forward compatibility was attempted on non supported HW|unsatisfied condition: cuda>="
        "|driver version is insufficient|PTX was compiled with an unsupported toolchain"
        "|NVIDIA driver on your system is too old|API call is not supported in the installed CUDA driver"
        "|device kernel image is invalid",
        "The image's CUDA is newer than the driver.",
        "Update the NVIDIA driver, or set image to an older build; `club doctor {variant}` names one.",
    ),
    LogPattern(
        "card_not_supported",
        "no kernel image is available for execution|has no device code compatible with CUDA arch"
        "|CUDA error: invalid device function|FlashInfer requires GPUs with sm",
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
        "Failed to initialize NVML: Unknown Error|NVMLError_Unknown",
        "The container lost its GPU, as happens after `systemctl daemon-reload`.",
        "Run `{switch} --force` for a new container.",
    ),
    LogPattern(
        "card_lost",
        "(?i:GPU is lost|fallen off the bus)|NVMLError_GpuIsLost|GPU requires reset",
        "The card has stopped answering the driver, often for lack of power or from a loose riser.",
        "Reboot, and look for Xid in `sudo dmesg`. If it comes back, check the cables or lower the power limit.",
    ),
    LogPattern(
        "card_fault",
        "uncorrectable (?:ECC|NVLink) error|Invalid access of peer GPU memory",
        "The card reported a hardware error in its memory or its NVLink.",
        "Reboot, undo any overclock, and look for Xid in `sudo dmesg`.",
    ),
    LogPattern(
        "watchdog",
        "the launch timed out and was terminated",
        "The screen's watchdog ended a kernel that ran for too long.",
        "Lower batch, or use a card with no screen. Under WSL2, raise TdrDelay in the registry.",
    ),
    LogPattern(
        "driver_not_loaded",
        "(?i:driver not loaded)|NVMLError_DriverNotLoaded",
        "The NVIDIA driver's kernel module is not loaded, as after a kernel update or with Secure Boot.",
        "Run `sudo modprobe nvidia`, or reboot. If `nvidia-smi` still fails, install the driver again.",
    ),
    LogPattern(
        "no_driver_library",
        r"libcuda\.so[.\d]*(?:: cannot open shared object| cannot found)|CUDA driver is a stub library"
        r"|libnvidia-ml\.so[.\d]*: cannot open shared object|NVML Shared Library Not Found"
        "|PTX JIT compiler library not found",
        "The driver's libraries did not reach the container.",
        "Run `club doctor`, and take LD_LIBRARY_PATH and NVIDIA_DRIVER_CAPABILITIES out of the setting env.",
    ),
    LogPattern(
        "nvml_refused",
        "NVML_SUCCESS == .{1,200}INTERNAL ASSERT FAILED|NVMLError_NoPermission|NVML: Insufficient Permissions",
        "The engine may not query the card, as with rootless Docker, SELinux or a MIG slice.",
        "Run `club doctor`. For rootless Docker, set no-cgroups in /etc/nvidia-container-runtime/config.toml.",
    ),
    LogPattern(
        "fabric_manager",
        "system not yet initialized",
        "CUDA is waiting for the fabric manager, which machines with an NVSwitch need.",
        "Install nvidia-fabricmanager in the driver's version, and start its service.",
    ),
    LogPattern(
        "mps",
        "MPS (?:client failed to connect|server is not ready|client has been terminated)|between the MPS server and",
        "The card is run by an MPS server, which the container cannot use.",
        "Stop it: `echo quit | sudo nvidia-cuda-mps-control`, then `sudo nvidia-smi -c DEFAULT`.",
    ),
    LogPattern(
        "no_vgpu_licence",
        "doesn't have valid Grid license",
        "This virtual GPU has no licence for CUDA.",
        "See the licence status in `nvidia-smi -q`, or pass the whole card through.",
    ),
    LogPattern(
        "no_peer_access",
        "peer access is not supported between these two devices|peer mapping resources exhausted",
        "The cards cannot reach each other's memory.",
        "For vLLM, run `{switch} --set peer_to_peer=off`. For llama.cpp, take GGML_CUDA_P2P out of the setting env.",
    ),
    LogPattern(
        "wrong_card_number",
        r"invalid device ordinal|is not visible \(CUDA_VISIBLE_DEVICES=|device ordinal \d+ is out of range"
        "|invalid value for main_gpu",
        "The engine was told to use a card that its container does not have.",
        "Take card numbers out of env and extra_args; the settings gpu and cards choose them.",
    ),
    LogPattern(
        "cuda_init_failed",
        "CUDA unknown error|CUDA driver initialization failed|CUDA(?: driver)? error: (?:unknown|initialization) error"
        r"|Error \d+: (?:unknown error|initialization error|OS call failed)",
        "CUDA could not start, as happens after a suspend or a driver update.",
        "With nothing on the card, run `sudo rmmod nvidia_uvm && sudo modprobe nvidia_uvm`, or reboot."
        " Then run `club doctor`.",
    ),
    LogPattern(
        "no_cuda",
        "No CUDA GPUs are available|Failed to infer device type|Found no NVIDIA driver"
        "|(?<!failed to initialize CUDA: )no CUDA-capable device is detected",
        "The engine found no usable GPU in its container.",
        "Run `club doctor`, which checks the driver and the NVIDIA runtime.",
    ),
    LogPattern(
        "cuda_failed",
        r"Unexpected error from cudaGetDeviceCount\(\).{1,200}(Error \d+: .{1,100})",
        "CUDA could not start: {0}",
        "Run `club doctor`, and see whether `nvidia-smi` works. A reboot resets the driver.",
        is_symptom=True,
    ),
    LogPattern(
        "cpu_fallback",
        _NO_GPU_WARNING,
        "The engine found no usable GPU in its container, and went on with the CPU.",
        "Run `club doctor`, which checks the driver and the NVIDIA runtime.",
        is_symptom=True,
    ),
)
_CPU_FAILURES = (
    LogPattern(
        "needs_a_card",
        r"Failed to infer device type|RuntimeError: Found no NVIDIA driver|loading shared libraries: libcuda\.so",
        "This image runs only on an NVIDIA card, and the stack was given none.",
        "Run `{switch} --set gpu=auto`, or set image to a build for the CPU.",
    ),
)
HOST_FAILURES = (*_MACHINE_FAILURES, *_GPU_FAILURES)


def host_failures(has_gpu: bool) -> tuple[LogPattern, ...]:
    """A healthy llama-server that is meant for the CPU complains of the missing card and driver too."""
    return HOST_FAILURES if has_gpu else (*_MACHINE_FAILURES, *_CPU_FAILURES)


def reports_no_gpu(text: str) -> bool:
    """llama-server says so, and goes on."""
    return re.search(_NO_GPU_WARNING, text) is not None


def recognise(
    text: str, patterns: Sequence[LogPattern], variant: str, assignments: Sequence[str] = ()
) -> Problem | None:
    for known in sorted(patterns, key=lambda each: each.is_symptom):
        if (found := re.search(known.pattern, text)) and re.search(known.beside, text):
            groups = [group for group in found.groups() if group]
            command = SwitchCommand(variant, assignments).without(re.findall(r"--set (\w+)=", known.fix))
            fix = known.fix.format(*groups, switch=command, variant=shlex.quote(variant))
            return Problem(known.code, known.cause.format(*groups), fix)
    return None
