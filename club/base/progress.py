"""How long-running work tells the user where it is, without knowing about terminals."""


class Progress:
    """Says nothing; the command line overrides it."""

    def done(self, text: str) -> None:
        """A step has finished."""

    def working(self, text: str, detail: str = "") -> None:
        """What is under way. `detail` is the part that keeps changing, such as a countdown."""

    def note(self, text: str) -> None:
        """Something worth knowing."""

    def warn(self, text: str) -> None:
        """Something that may go wrong."""

    def gate(self, name: str, status: str, detail: str) -> None:
        """A gate has reached its verdict."""

    def confirm(self, question: str) -> bool:
        """Whether to take a risk that has been warned of. With nobody to ask, the answer is yes."""
        return True


def amount(size: float) -> str:
    """Bytes, as people read them."""
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"


def duration(seconds: float) -> str:
    return (
        f"{seconds / 3600:.1f} h"
        if seconds >= 5400
        else f"{seconds / 60:.0f} min"
        if seconds >= 90
        else f"{seconds:.0f} s"
    )
