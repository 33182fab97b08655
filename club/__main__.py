"""`python -m club`, or this file by its path."""

import sys

# Python has put the working folder, or this file's, first on the path. A file there must not pass for a library.
if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
    del sys.path[0]

from club.cli.main import club

club()
