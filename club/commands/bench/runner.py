"""Runs one piece of model-written code against its checks, and prints the verdict as one line of JSON.

This file is copied into the sandbox, so it imports only the standard library. The code runs in a child, and passes
only if that child reports reaching the end of the checks: exiting with 0 proves nothing.
"""

import json
import os
import resource
import select
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

_KINDS = (
    (MemoryError, "memory"),
    (SystemExit, "early_exit"),
    (SyntaxError, "syntax_error"),
    (AssertionError, "wrong_answer"),
    (TypeError, "type_error"),
    (NameError, "name_error"),
)


def _check(job: dict[str, Any]) -> tuple[str, str]:
    name = job["entry_point"]
    # A module of its own, so that code under `if __name__ == "__main__"` stays unrun.
    scope: dict[str, Any] = sys.modules.setdefault("solution", type(sys)("solution")).__dict__
    exec(compile(job["preamble"], "<question>", "exec"), scope)
    scope.pop(name, None)  # the question's empty function must not stand in for the answer's
    exec(compile(job["code"], "<answer>", "exec"), scope)
    is_method = job["cases"] and hasattr(scope.get("Solution"), name)
    if not is_method and not callable(scope.get(name)):
        return "missing_entry_point", f"there is no function {name}"
    for arguments, expected in job["cases"]:
        got = json.loads(json.dumps((getattr(scope["Solution"](), name) if is_method else scope[name])(*arguments)))
        if got != expected or isinstance(got, bool) != isinstance(expected, bool):
            return "wrong_answer", f"expected {expected!r:.100}, got {got!r:.100}"
    if job["test"]:
        candidate = scope[name]
        helper = scope.get("check")
        tests = {key: value for key, value in scope.items() if key != "check" or helper is candidate}
        tests["__name__"] = "__main__"
        exec(compile(job["test"], "<test>", "exec"), tests)  # apart, so that a test's names cannot replace the answer's
        check: Any = tests.get("check", helper)
        if check is not helper and check.__code__.co_argcount == 1 and check(candidate) is False:
            return "wrong_answer", "check returned False"
    return "pass", ""


def _child(job: dict[str, Any], output: int, verdict: int) -> NoReturn:
    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(output, 1)
    os.dup2(output, 2)
    resource.setrlimit(resource.RLIMIT_AS, (job["memory_mib"] << 20,) * 2)
    resource.setrlimit(resource.RLIMIT_FSIZE, (job["output_bytes"],) * 2)
    me = os.getpid()
    encode = json.dumps
    write = os.write
    try:
        result = _check(job)
    except BaseException as error:  # noqa: BLE001 - whatever the code raises is its verdict
        kind = next((kind for known, kind in _KINDS if isinstance(error, known)), "runtime_error")
        result = kind, f"{type(error).__name__}: {error}"[:300]
    if os.getpid() == me:  # and not a copy that the code forked
        write(verdict, encode(result).encode())
    os._exit(0)


def _supervise(job: dict[str, Any], child: int, output: int, verdict: int) -> Any:
    deadline = time.monotonic() + job["seconds"]
    printed = 0
    while (left := deadline - time.monotonic()) > 0:
        ended, status = os.waitpid(child, os.WNOHANG)
        ready = select.select([verdict, output], [], [], 0 if ended else min(left, 0.02))[0]
        if verdict in ready:
            with suppress(ValueError):
                return json.loads(os.read(verdict, 65536))
        if output in ready and (printed := printed + len(os.read(output, 65536))) > job["output_bytes"]:
            return "output_limit", f"it printed over {job['output_bytes']:,} bytes"
        if ended:
            code = os.waitstatus_to_exitcode(status)
            kind = "memory" if code == -signal.SIGKILL else "runtime_error" if code < 0 else "early_exit"
            return kind, f"it ended with {code} before the checks did"
    return "timeout", f"it was still running after {job['seconds']} s"


def main() -> None:
    job = json.loads(Path(sys.argv[1]).read_bytes())
    (output, output_end) = os.pipe()
    (verdict, verdict_end) = os.pipe()
    if (child := os.fork()) == 0:
        _child(job, output_end, verdict_end)
    try:
        sys.stdout.write("\n" + json.dumps(_supervise(job, child, output, verdict)) + "\n")
    finally:
        with suppress(OSError):
            os.killpg(child, signal.SIGKILL)


if __name__ == "__main__":
    main()
