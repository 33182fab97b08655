"""The model fills in the middle. Each gap can only be filled by reading the code that comes after it."""

from collections.abc import Callable

from club.engines.infill import INFILL_TOKENS, InfillTokens
from club.errors import shorten
from club.gates.context import GateContext
from club.gates.verdicts import Fail

# The code before the gap, what belongs in it, and the code after it. Each gap starts where a token would.
GAPS = (
    ("import", "json", '\n\nsettings = json.loads("{}")\nprint(json.dumps(settings))\n'),
    ("from pathlib import", "PurePosixPath", '\n\nhome = PurePosixPath("/home")\nprint(PurePosixPath("/"), home)\n'),
    ("def", "greet_guest", '(name):\n    print("Hello", name)\n\n\ngreet_guest("Ada")\ngreet_guest("Bo")\n'),
    ("class", "Lighthouse", ":\n    pass\n\n\nnorth = Lighthouse()\nsouth = Lighthouse()\n"),
)
_LEAST_FILLED = 2  # a small model may miss some; one that does not see the code after the gap guesses one at most
_MAX_TOKENS = 16
_OTHER_MODEL = "Use a code model that was trained to fill in the middle, such as Qwen2.5-Coder. Or set task=chat."


def infills(context: GateContext) -> str:
    fill = _filler(context)
    replies = {wanted: fill(before, after) for before, wanted, after in GAPS}
    missed = {wanted: reply for wanted, reply in replies.items() if not reply.lstrip().startswith(wanted)}
    outcome = f"{len(GAPS) - len(missed)} of {len(GAPS)} gaps in code were filled in correctly"
    if len(GAPS) - len(missed) < _LEAST_FILLED:
        wanted, reply = next(iter(missed.items()))
        raise Fail(f"Only {outcome}. Where {wanted} belongs, it wrote {shorten(reply)}.", _OTHER_MODEL)
    return outcome


def _filler(context: GateContext) -> Callable[[str, str], str]:
    """Asks as an editor would: by the engine's own route, or else with the model's tokens in a plain prompt."""
    if path := context.client.engine.infill_path:
        options = {"n_predict": _MAX_TOKENS, "temperature": 0}
        return lambda before, after: context.call(
            path, {"input_prefix": before, "input_suffix": after, **options}, lambda body: str(body["content"])
        )
    tokens = _tokens_of_model(context)
    return lambda before, after: context.generate(_MAX_TOKENS, {"prompt": tokens.prompt(before, after)}).content


def _tokens_of_model(context: GateContext) -> InfillTokens:
    for tokens in INFILL_TOKENS:
        if len(context.client.tokens(tokens.prefix) or ()) == 1:
            return tokens
    raise Fail("The model has none of the tokens that ask it to fill in the middle.", _OTHER_MODEL)
