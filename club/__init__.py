"""Switch a home GPU rig between LLM serving stacks.

Public: `Club`, `club.results`, `club.events` and `club.errors`. Everything else is private.
"""

from typing import TYPE_CHECKING

__version__ = "0.1.0"
__all__ = ["Club", "__version__"]

if TYPE_CHECKING:
    from club.api import Club
else:

    def __getattr__(name):  # so that importing club.errors or club.events loads nothing else
        if name == "Club":
            from club.api import Club

            return Club
        raise AttributeError(f"module 'club' has no attribute {name!r}")
