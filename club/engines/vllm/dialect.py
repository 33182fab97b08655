"""What vLLM's GBNF parser refuses or misreads, as run on xgrammar 0.2.9."""

from club.gbnf.dialect import Dialect, Objection, Quirk

XGRAMMAR_DIALECT = Dialect(
    "vllm",
    {
        Quirk.NAME_START: Objection("vLLM allows no digit at the start of a rule name.", "Start it with a letter."),
        Quirk.NAME_RESERVED: Objection("vLLM reads true and false as values, not names.", "Rename the rule."),
        Quirk.BARE_EMPTY: Objection("vLLM refuses an alternative with nothing in it.", 'Write "" there.'),
        Quirk.STACKED_REPEAT: Objection("vLLM refuses a repeat straight after a repeat.", "Add parentheses: (x+)?"),
        Quirk.HEX_RUN_ON: Objection(
            r"vLLM silently takes the next character as a further digit of \x.", r"Write \u00XX instead."
        ),
        Quirk.RAW_NEWLINE: Objection("vLLM refuses a line break inside quotes or brackets.", r"Write \n."),
        Quirk.BACKWARD_RANGE: Objection("This range runs backwards, which vLLM refuses.", "Swap its ends."),
        Quirk.DOT: Objection("vLLM has no . for any character.", r"Write [\u0000-\U0010FFFF]."),
        Quirk.ANGLE_TOKEN: Objection("vLLM does not know tokens in angle brackets.", "Quote it, or write Token(ID)."),
        Quirk.DUPLICATE_RULE: Objection("vLLM refuses a rule that is defined twice.", "Keep one, or join them with |."),
    },
    has_slow_shapes=True,
)
