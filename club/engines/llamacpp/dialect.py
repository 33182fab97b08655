"""What llama.cpp's GBNF parser refuses or misreads, as run on llama-server b9222."""

from club.gbnf.dialect import Dialect, Objection, Quirk

_RENAME = "Use letters, digits and hyphens, starting with a letter."

LLAMACPP_DIALECT = Dialect(
    "llamacpp",
    {
        Quirk.NAME_PUNCTUATION: Objection("llama.cpp allows no underscore or dot in a rule name.", _RENAME),
        Quirk.REPEATED_NOTHING: Objection("llama.cpp cannot repeat an empty item.", "Remove the item."),
        Quirk.REPEATED_EMPTY_OPTION: Objection(
            "llama.cpp takes an endless repeat of an empty alternative for left recursion.",
            "Remove the empty alternative.",
        ),
        Quirk.CONTINUATION: Objection(
            "llama.cpp ends a rule at the end of its line.",
            "End the line before with |, or put the rule's body in parentheses.",
        ),
        Quirk.ESCAPED_HYPHEN: Objection(r"llama.cpp b9222 has no escape \-.", "Put a bare - last in the class."),
        Quirk.RARE_ESCAPE: Objection("llama.cpp does not know this escape.", r"Write the character, or \uXXXX."),
        Quirk.LARGE_REPEAT: Objection(
            "llama.cpp refuses a repeat of 2000 or more, and newer builds silently drop such an upper bound.",
            "Count in blocks, through a named rule.",
        ),
        Quirk.REPEAT_PRODUCT: Objection(
            "llama.cpp multiplies nested repeats, and refuses a product of 2000 or more.",
            "Move the inner part into a rule of its own.",
        ),
        Quirk.CALL_TOKEN: Objection("llama.cpp does not know Token(ID).", "Write <[ID]>."),
        Quirk.LOOKAHEAD: Objection("llama.cpp has no lookahead.", "Remove the (=...)."),
        Quirk.TOKEN_LIMIT: Objection("llama.cpp cannot count a rule's tokens.", "Count characters, as in {1,600}."),
        Quirk.FREE_TEXT: Objection("llama.cpp does not know TagDispatch.", r"Use a character class, as in [^\n<]+."),
        Quirk.LEFT_RECURSION: Objection(
            "This rule is left-recursive, which llama.cpp refuses or, if it does not notice, loops on for ever.",
            "Write it with * or +.",
        ),
        Quirk.AMBIGUITY: Objection(
            "A short text can be read in thousands of ways, and llama.cpp hangs trying to follow them all.",
            "Make the options of recursive rules, and neighbouring repeats, start differently.",
            "warning",
        ),
        Quirk.DUPLICATE_RULE: Objection(
            "This rule is defined twice, and llama.cpp silently drops the first, with any bound in it.",
            "Keep one, or join them with |.",
            "warning",
        ),
        Quirk.BACKWARD_RANGE: Objection("This range runs backwards and matches nothing.", "Swap its ends.", "warning"),
    },
)
