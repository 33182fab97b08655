#!/usr/bin/env python3
"""`python switch.py vllm/bounded-thinking`: the same as the installed `switch` command."""

import sys

try:
    from club.cli.main import switch
except ModuleNotFoundError as missing:
    sys.exit(f"club needs {missing.name}, which this Python lacks. Run `make install`, then `. .venv/bin/activate`.")

if __name__ == "__main__":
    switch()
