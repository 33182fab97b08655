"""Claude Code and Codex, from their makers' wheels. Run them only through `run_isolated`."""

import subprocess
import sys
from pathlib import Path

from support.tools import made_once

CLAUDE_SDK = "0.2.205"
CODEX = "0.169.0"
LAST_CODEX_WITH_PROFILES = "0.133.0"


def claude_program():
    return _installed("claude-agent-sdk", CLAUDE_SDK) / "claude_agent_sdk/_bundled/claude"


def codex_program(version=CODEX):
    return _installed("openai-codex-cli-bin", version) / "codex_cli_bin/bin/codex"


def _installed(wheel, version):
    install = [Path(sys.executable).with_name("uv"), "pip", "install", "-q", "-p", sys.executable, "--no-deps"]
    return made_once(
        f"{wheel}-{version}",
        lambda folder: subprocess.run([*install, f"{wheel}=={version}", "--target", folder], check=True),
    )
