"""Resolves and renders in this process, for tests that need no command line."""

from pathlib import Path

import yaml

from club.base.paths import Home
from club.settings.environment import Environment
from club.variants.overrides import Override
from club.variants.render import render
from club.variants.resolve import Resolver

EMPTY_HOME = Home(*[Path("/nonexistent", part) for part in ("config", "state", "cache", "data")])


def resolver(home=EMPTY_HOME, **settings):
    return Resolver(home, Environment({}), [Override(key, str(value), "--set") for key, value in settings.items()])


def built_in_variants(prefix=""):
    return [name for name in resolver().catalog.paths if f"/{prefix}" in f"/{name}"]


def service(variant, on_cards=("0",), **settings):
    text = render(resolver(**settings).resolve(variant), EMPTY_HOME, on_cards)
    return yaml.safe_load(text)["services"]["engine"]


def command(variant, **settings):
    return service(variant, **settings)["command"]


def after(arguments, flag):
    return arguments[arguments.index(flag) + 1]
