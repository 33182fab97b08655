"""A report as tables and sentences, which the terminal, Markdown and an HTML page all show alike."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

Table = Sequence[Sequence[str]]  # the heading first

# Safe for colour blindness.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8c6d31", "#7f7f7f")
PLOT_BOX = (60, 700, 20, 320)  # left, right, top and bottom


@dataclass(frozen=True)
class Section:
    title: str
    tables: list[Table]
    sentences: list[str]


def cell(value: float | None, form: str) -> str:
    return "-" if value is None else form.format(value)


def markdown(title: str, sections: Iterable[Section]) -> str:
    blocks = [f"# {title}"]
    for section in sections:
        blocks.append(f"## {markdown_text(section.title)}")
        blocks += map(markdown_table, section.tables)
        blocks.append("\n".join(f"- {markdown_text(sentence)}" for sentence in section.sentences))
    return "\n\n".join(filter(None, blocks)) + "\n"


def html(template: Path, title: str, sections: Iterable[Section], **values: object) -> str:
    """One page with no script and nothing to fetch. `template` extends base.html.j2."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, Path(__file__).parent]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    edges = dict(zip(("left", "right", "top", "bottom"), PLOT_BOX, strict=True))
    return environment.get_template(template.name).render(title=title, sections=list(sections), **edges, **values)


def markdown_table(table: Table) -> str:
    heading, *rows = ([markdown_text(text) for text in row] for row in table)
    return "\n".join(f"| {' | '.join(line)} |" for line in (heading, ["---"] * len(heading), *rows))


def markdown_text(text: str) -> str:
    """On one line, so that it fits in a table. It keeps its line breaks and indentation, and none of it is markup."""
    lines = re.sub(r"([\\`*_|<>\[\]&#~$])", r"\\\1", text.strip()).expandtabs(4).splitlines()
    return "<br>".join("&nbsp;" * (len(line) - len(line.lstrip())) + " ".join(line.split()) for line in lines)
