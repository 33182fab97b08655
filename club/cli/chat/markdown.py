"""Draws Markdown on a terminal while it is still being written."""

from itertools import pairwise

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.markdown import CodeBlock, Markdown
from rich.segment import Segment, SegmentLines
from rich.syntax import Syntax

from club.cli import output

Line = list[Segment]
_REDRAWS_PER_S = 10
# rich would drop HTML, and with it `List<String>`. An entity could spell a character that reorders the line.
# A list of references such as `[1]: http://...` would vanish.
_PARSER = MarkdownIt(options_update={"html": False}).enable(["strikethrough", "table"]).disable(["entity", "reference"])


class MarkdownStream:
    """Each finished block is printed once. Only the last is redrawn, so a long reply scrolls like any other output."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._open_text = ""
        self._has_printed = False
        self._live = Live(
            self,
            console=console,
            refresh_per_second=_REDRAWS_PER_S,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._live.start()

    def add(self, text: str) -> None:
        self._open_text += output.printable(text.replace("\r", ""))
        if "\n" not in text:
            return
        # Half a line is no guide: `2` starts a paragraph, and `2.` goes on with a list.
        whole_lines, _, rest = self._open_text.rpartition("\n")
        *finished, last = _blocks(whole_lines)
        if finished:
            self._open_text = f"{last}\n{rest}"
            self._print(finished)

    def close(self) -> None:
        blocks = _blocks(self._open_text)
        self._open_text = ""
        self._live.stop()
        self._print(blocks)

    def __rich_console__(self, _console: Console, options: ConsoleOptions) -> RenderResult:
        """Only as much as fits the screen, since what has scrolled off it could not be erased again."""
        yield SegmentLines(self._lines(_blocks(self._open_text))[-max(1, options.size.height - 2) :], new_lines=True)

    def _print(self, blocks: list[str]) -> None:
        if lines := self._lines(blocks):
            self._has_printed = True
            self._console.print(SegmentLines(lines, new_lines=True))

    def _lines(self, blocks: list[str]) -> list[Line]:
        """With one empty line between two blocks. rich puts some of its own around certain kinds."""
        result: list[Line] = []
        for block in blocks:
            lines = [_without_padding(line) for line in self._console.render_lines(_Markdown(block), pad=False)]
            if filled := [number for number, line in enumerate(lines) if Segment.get_line_length(line)]:
                result += [[], *lines[filled[0] : filled[-1] + 1]]
        return result if self._has_printed else result[1:]


class _UnindentedCode(CodeBlock):
    """So that it can be copied from the screen."""

    def __rich_console__(self, _console: Console, _options: ConsoleOptions) -> RenderResult:
        yield Syntax(str(self.text).rstrip(), self.lexer_name, theme=self.theme, word_wrap=True)


class _Markdown(Markdown):
    elements = Markdown.elements | {"fence": _UnindentedCode}

    def __init__(self, text: str) -> None:
        super().__init__("", code_theme="ansi_dark", hyperlinks=False)  # a link's address stays in sight
        self.parsed = _PARSER.parse(text)
        _adjust(self.parsed)


def _adjust(tokens: list[Token]) -> None:
    for token in tokens:
        token.content = output.printable(token.content)  # the parser decodes the %1B in <http://a/%1B>
        if token.type == "softbreak":  # a poem keeps its lines
            token.type = "hardbreak"
        _adjust(token.children or [])


def _blocks(text: str) -> list[str]:
    """The text, cut before each of its paragraphs, lists, tables and the like. There is always one."""
    lines = text.split("\n")
    starts = [token.map[0] for token in _PARSER.parse(text) if token.level == 0 and token.map]
    return ["\n".join(lines[start:end]) for start, end in pairwise([0, *starts[1:], len(lines)])]


def _without_padding(line: Line) -> Line:
    width = cell_len("".join(segment.text for segment in line).rstrip())
    return Segment.adjust_line_length(line, width, pad=False)
