"""club render."""

from pathlib import Path
from typing import Literal

import click

from club.cli import output
from club.cli.options import FILE, json_option, running_club, settings_options, variant_argument


@click.command("render")
@variant_argument()
@click.option("--target", type=click.Choice(["compose", "kubernetes"]), default="compose", help="What to render for.")
@click.option(
    "-o", "--output", "folder", type=FILE, metavar="DIR", help="Write DIR/compose.yaml or DIR/kubernetes.yaml."
)
@settings_options
@json_option
def command(
    variant: str,
    target: Literal["compose", "kubernetes"],
    folder: Path | None,
    settings: tuple[str, ...],
    env_file: Path | None,
    as_json: bool,
) -> None:
    """Print a compose file or Kubernetes manifests for VARIANT. club does not manage what you start from them."""
    with running_club(env_file) as club:
        rendered = club.render(variant, target=target, output=folder, settings=settings)
    if rendered.path:
        output.result(as_json, rendered, lambda: output.stdout(f"Wrote {rendered.path}"))
    else:
        output.result(as_json, rendered, lambda: output.document(rendered.compose or rendered.manifests))
