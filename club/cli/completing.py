"""What the shell offers when Tab is pressed."""

from typing import Any

from club.base.paths import Home


def variants(_context: Any, _parameter: Any, typed: str) -> list[str]:
    from club.settings.environment import Environment
    from club.variants.catalog import Catalog
    from club.variants.names import Names

    catalog = Catalog(Home.locate())
    names = [*catalog.paths, *Names(catalog, Environment({}), lambda: 0).defaults]
    return [name for name in names if name.startswith(typed.lower())]


def settings(_context: Any, _parameter: Any, typed: str) -> list[str]:
    from club.engines.settings import FIELDS

    return [f"{key}=" for key in FIELDS if key.startswith(typed.lower())]


def grammars(_context: Any, _parameter: Any, typed: str) -> list[Any]:
    from click.shell_completion import CompletionItem

    from club.thinking.grammars import grammar_paths

    named = [name for name in grammar_paths(Home.locate()) if name.startswith(typed.lower())]
    return named or [CompletionItem(typed, type="file")]
