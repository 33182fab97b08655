"""Cards for a machine that has none: the state file behind standins/nvml.c."""

import shutil
import subprocess

from support.tools import STANDINS, unavailable

IDLE_3090_MIB = 24259


def uuid(index):
    return f"GPU-c1ab{index:04d}-0000-0000-0000-000000000000"


def compile_library(folder, *flags):
    if not shutil.which("cc"):
        unavailable("the NVML stand-in needs a C compiler")
    folder.mkdir(exist_ok=True)
    subprocess.run(
        ["cc", "-shared", "-fPIC", *flags, "-o", folder / "libnvidia-ml.so.1", STANDINS / "nvml.c"], check=True
    )
    return folder


class Nvml:
    def __init__(self, library, state):
        self.env = {"LD_LIBRARY_PATH": str(library), "NVML_STATE": str(state)}
        self._state = state
        self.shows_amounts = True
        self.cards(IDLE_3090_MIB)

    def cards(self, *free_mib, lost=(), names=(), total=24576):
        self._state.write_text("driver 13020 595.58.03\n")
        for index, free in enumerate(free_mib):
            name = names[index] if names else "NVIDIA GeForce RTX 3090"
            self.add(f"card {total} {free} {15 if index in lost else 0} {name}")

    def shrink(self, free_mib):
        """Makes an idle 3090 one that has only so much to give. What its processes hold stays."""
        self._state.write_text(self._state.read_text().replace(f" {IDLE_3090_MIB} ", f" {free_mib} ", 1))

    def hold(self, card, pid, mib):
        self.add(f"process {card} {pid} {mib} {int(self.shows_amounts)}")

    def add(self, line):
        with self._state.open("a") as file:
            file.write(line + "\n")
