"""Each construct on which the engines' GBNF may differ, with what each engine does with it."""

from typing import NamedTuple

YES, NO, MISREADS = "yes", "no", "misreads"


class Row(NamedTuple):
    grammar: str
    llamacpp: str
    vllm: str
    accepts: tuple = ()  # None where no engine gives the text a meaning
    rejects: tuple = ("", "b", "aaaaa")


def root(body, llamacpp, vllm, *accepts, **more):
    return Row(f"root ::= {body}\n", llamacpp, vllm, accepts, **more)


def meaningless(grammar):
    return Row(grammar, NO, NO, None)


def counted(body, llamacpp, accepted, rejected):
    return root(body, llamacpp, YES, *("x" * n for n in accepted), rejects=tuple("x" * n for n in rejected))


TABLE = {
    "hyphen and capitals in a name": root('My-Rule\nMy-Rule ::= "a"', YES, YES, "a"),
    "underscore in a name": root('a_b a-b\na_b ::= "a"\na-b ::= "c"', NO, YES, "ac"),
    "dot in a name": root('a.b\na.b ::= "a"', NO, YES, "a"),
    "name starting with a digit": root('2x\n2x ::= "a"', YES, NO, "a"),
    "name starting with a hyphen": root('-x\n-x ::= "a"', YES, YES, "a"),
    "name starting with an underscore": root('_x\n_x ::= "a"', NO, YES, "a"),
    "name true": root('true\ntrue ::= "a"', YES, NO, "a"),
    "empty string alternative": root('"a" ("c" | "")', YES, YES, "a", "ac"),
    "empty parentheses": root('"a" ()', YES, YES, "a"),
    "bare empty alternative": root('"a" ("c" | )', YES, NO, "a", "ac"),
    "repeated empty string": root('"a" ""*', NO, YES, "a"),
    "optional empty class": root('"a" []?', NO, YES, "a"),
    "repeated empty option": root('"a" ("c" | "")*', NO, YES, "a", "acc"),
    "repeated rule with an empty option": root('"a" c*\nc ::= "c" | ""', NO, YES, "a", "acc"),
    "break after ::=": root('\n  "a"', YES, YES, "a"),
    "break before ::=": Row('root\n ::= "a"\n', NO, YES, ("a",)),
    "break after a bar": root('"a" |\n  "c"', YES, YES, "a", "c"),
    "break in parentheses": root('("a"\n | "c"\n "c")', YES, YES, "a", "cc"),
    "continuation with a bar": root('"a"\n  | "c"', NO, YES, "a", "c"),
    "continuation with an item": root('"a"\n  "c"', NO, YES, "ac"),
    "two rules on a line": meaningless('root ::= x x ::= "a"\n'),
    "single quotes": meaningless("root ::= 'a'\n"),
    "slash comment": meaningless('root ::= "a" // note\n'),
    "backslash d": meaningless("root ::= [\\d]\n"),
    "no lower count": meaningless('root ::= "a"{,3}\n'),
    "dangling bar": meaningless('root ::= x |\nx ::= "a"\n'),
    "escaped hyphen": root(r"[a\-c]", NO, YES, "a", "-", "c"),
    "hyphen last": root("[ac-]", YES, YES, "a", "-", "c"),
    "hyphen first": root("[-ac]", YES, YES, "a", "-", "c"),
    "escaped brackets": root(r"[\[\]]", YES, YES, "[", "]"),
    "caret alone": root(r"[\x5E]", YES, YES, "^"),
    "hex hyphen in a class": root(r"[a\x2Dc]", YES, MISREADS, "a", "-", "c"),
    "hex hyphen before no hex digit": root(r"[a\x2Dz]", YES, YES, "a", "-", "z"),
    "escaped caret": root(r"[\^]", NO, YES, "^"),
    "escaped dot and slash": root(r"[\.\/]", NO, YES, ".", "/"),
    "escaped apostrophe": root(r'"\'"', NO, YES, "'"),
    "form feed": root(r'"\f"', NO, YES, "\f"),
    "backslash zero": root(r"[^\0b]", NO, YES, "a", rejects=("b",)),
    "one hex digit": root(r'"\x9"', NO, YES, "\t"),
    "numbered characters": root(r'"\x41" "\xE9" "\u00e9" "\U0001F600"', YES, YES, "Aéé😀"),
    "raw UTF-8": root('"é" [😀-😎]', YES, YES, "é😀"),
    "all but one letter": root("[^bé]", YES, YES, "a", "è", "😀", rejects=("b", "é")),
    "hex running on": root(r'"\x41B"', YES, MISREADS, "AB"),
    "raw newline in a string": root('"a\nc"', YES, NO, "a\nc"),
    "backward range": root("[az-c]", YES, NO, "a"),
    "stacked repeat": root('"c" "a"+?', YES, NO, "c", "caa"),
    "exact count": counted('"x"{2}', YES, [2], [1, 3]),
    "open count": counted('"x"{2,}', YES, [2, 3], [1]),
    "zero count": counted('"x" "x"{0}', YES, [1], [0, 2]),
    "spaced count": counted('"x"{ 1 , 2 }', YES, [1, 2], [0, 3]),
    "1999": counted('"x"{1,1999}', YES, [1, 1999], [0, 2000]),
    "2000": counted('"x"{1,2000}', NO, [1, 1000, 1001, 2000], [0, 2001]),
    "2001": counted('"x"{1,2001}', NO, [1, 2000, 2001], [2002]),
    "100000": counted('"x"{1,100000}', NO, [1, 2002], [0]),
    "at least 2001": counted('"x"{2001,}', NO, [2001, 2002], [2000]),
    "inline product": root('("N" [x]{1,200} "."){0,15}', NO, YES, "Nx.Nxx.", "Nx." * 15, rejects=("Nx." * 16, "N.")),
    "product just below": root('("N" [x]{1,133} "."){0,15}', YES, YES, "Nx.", rejects=("N.",)),
    "product just above": root('("N" [x]{1,134} "."){0,15}', NO, YES, "Nx.", rejects=("N.",)),
    "product through a rule": root('n{0,15}\nn ::= "N" [x]{1,200} "."', YES, YES, "Nx.Nxx.", rejects=("Nx." * 16,)),
    "backward count": meaningless('root ::= "a"{3,1}\n'),
    "dot": root('"a" .', YES, NO, "ac", "aé", "a\n"),
    "token by id": root('"c" <[97]>', YES, NO),
    "token by text": root('"c" </think>', YES, NO),
    "all but a token": root('"c" !</think>', YES, NO),
    "Token": root('"c" Token(97)', NO, YES),
    "ExcludeToken": root('"c" ExcludeToken(97)', NO, YES),
    "token limit": Row("root ::= x\nx[max_tokens=9] ::= [ac]+\n", NO, YES, ("a", "ac"), ("", "b")),
    "free text": Row(
        'root ::= "a" x "c"\nx ::= TagDispatch(excludes=("c", "<ab", "<b"))\n',
        NO,
        YES,
        ("ac", "a<c", "a<<aabc"),
        ("a<abc", "a<a<bc", "acc"),
    ),
    "lookahead": root('x "c"\nx ::= "a" (="c")', NO, YES, "ac"),
    "left recursion": root('root "c" | "a"', NO, YES, "a", "acc"),
    "indirect left recursion": root('x "c" | "a"\nx ::= root "-" | "c"', NO, YES, "a", "cc", "a-c"),
    "repeated optional": root('("a"?)* "c"', YES, YES, "c", "aac"),
    "comments and CRLF": Row('# note\r\nroot ::= "a" # note\r\n', YES, YES, ("a",)),
    "unused rule and a late root": Row('x ::= "b"\nroot ::= "a"\n', YES, YES, ("a",)),
    "BOM": meaningless('\ufeffroot ::= "a"\n'),  # as text; reading a file takes it off
    "missing root": meaningless('start ::= "a"\n'),
    "undefined rule": meaningless("root ::= x\n"),
    "duplicate rule": root('"b"\nroot ::= "a"', YES, NO, "a"),
}

WITHOUT_EQUIVALENT = {("all but a token", "vllm"), ("token limit", "llamacpp"), ("lookahead", "llamacpp")}
