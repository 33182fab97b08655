"""Where model-written code runs: in a confined container, or on the host if the user insists."""

import json
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

from club.base.progress import Progress
from club.commands.bench.problems import CodingProblem
from club.errors import ClubError, shorten
from club.pull.demo.build import make_image
from club.pull.demo.images import Recipe
from club.rig.runtime import JOB_FOLDER, ConfinedResult, Confinement, Runtime

PASS = "pass"
IMAGE = Recipe(
    image="club-sandbox:3.12",
    packages=("python 3.12.*", "numpy", "libblas * *openblas"),  # HumanEval+'s tests import numpy
    download="Python and numpy for the sandbox",
    files=("bin/python3*", "lib/python3.12", "lib/lib*.so*"),
    changes=("ENV PYTHONHOME=/",),
)
LABEL = "club.sandbox"
MEMORY_MIB = 2048
PROCESSES = 32
OUTPUT_BYTES = 1 << 20
_GRACE_S = 20  # the runner keeps the time itself; this is for a runner that cannot
_VARIABLES = {"OPENBLAS_NUM_THREADS": "1", "PYTHONHASHSEED": "0", "PYTHONDONTWRITEBYTECODE": "1", "PYTHONUTF8": "1"}


def owner_of(run: Path) -> str:
    return sha256(bytes(run.resolve())).hexdigest()[:12]


@dataclass(frozen=True)
class Sandbox:
    runtime: Runtime | None  # None: on the host
    cache: Path
    owner: str  # marks its containers, so that the next run finds what a killed one left
    seconds: int
    image: str = IMAGE.image
    stopping: threading.Event = field(default_factory=threading.Event)

    def prepare(self, progress: Progress) -> None:
        """Also tries it, since a sandbox that cannot run would score every answer as wrong."""
        shutil.rmtree(self._jobs, ignore_errors=True)
        if self.runtime:
            for left in self.runtime.containers(f"{LABEL}={self.owner}"):
                self.runtime.remove(left.id)
            if self.image == IMAGE.image:
                make_image(IMAGE, self.runtime, self.cache, progress)
        trial = CodingProblem("", "", "", "one", test="assert one() == 1")
        verdict, detail = self.run(trial, "def one(): return 1")
        if verdict != PASS:
            raise ClubError("sandbox_failed", f"The sandbox cannot run Python: {detail}", "Check --sandbox-image.")

    def ensure_it_imports(self, module: str) -> None:
        if self.run(CodingProblem("", "", "", "one", test="one()"), f"def one(): import {module}")[0] != PASS:
            raise ClubError(
                "sandbox_failed",
                f"The tests import {module}, which the sandbox lacks.",
                "Give an image that has it with --sandbox-image.",
            )

    @property
    def _jobs(self) -> Path:
        return self.cache / "sandbox" / self.owner  # not /tmp, which Docker from a snap cannot see

    def run(self, problem: CodingProblem, code: str) -> tuple[str, str]:
        """PASS or a class of failure, and a detail. Raises ClubError if the sandbox itself fails."""
        job = {key: getattr(problem, key) for key in ("entry_point", "preamble", "test", "cases")}
        job |= {"code": code, "seconds": self.seconds, "memory_mib": MEMORY_MIB, "output_bytes": OUTPUT_BYTES}
        self._jobs.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._jobs) as name:
            folder = Path(name)
            shutil.copyfile(Path(__file__).with_name("runner.py"), folder / "runner.py")
            (folder / "job.json").write_text(json.dumps(job))
            for path in (folder, *folder.iterdir()):
                path.chmod(0o755)
            ended = self._in_container(self.runtime, folder) if self.runtime else self._on_host(folder)
        with suppress(OSError):
            self._jobs.rmdir()
        with suppress(ValueError, TypeError):
            verdict, detail = json.loads(ended.output.strip().rpartition("\n")[2])
            return str(verdict), str(detail).encode(errors="replace").decode()
        if ended.out_of_memory or ended.timed_out:
            return "memory" if ended.out_of_memory else "timeout", "the sandbox had to end it"
        raise ClubError(
            "sandbox_failed", f"The sandbox gave no verdict: {shorten(ended.output, 300)}.", "Run it again: it resumes."
        )

    def _in_container(self, runtime: Runtime, folder: Path) -> ConfinedResult:
        limits = Confinement(
            self.image, MEMORY_MIB, PROCESSES, self.seconds + _GRACE_S, _VARIABLES, {LABEL: self.owner}
        )
        command = ["python3", f"{JOB_FOLDER}/runner.py", f"{JOB_FOLDER}/job.json"]
        return runtime.run_confined(limits, folder, command, self.stopping.is_set)

    def _on_host(self, folder: Path) -> ConfinedResult:
        command = [sys.executable, "runner.py", "job.json"]
        try:
            ran = subprocess.run(
                command, cwd=folder, env=_VARIABLES, capture_output=True, timeout=self.seconds + _GRACE_S
            )
        except subprocess.TimeoutExpired:
            return ConfinedResult("", timed_out=True, out_of_memory=False)
        output = (ran.stdout or ran.stderr).decode(errors="replace")
        return ConfinedResult(output, timed_out=False, out_of_memory=False)
