"""Keeping a user's text as text in each format."""

import re
import unicodedata

# Math symbols, because their text forms come from a bitmap font in a plain LaTeX setup, and conferences refuse those.
_MATH = {
    "†": r"\dagger",
    "‡": r"\ddagger",
    "§": r"\mathsection",
    "¶": r"\mathparagraph",
    "°": r"\circ",
    "·": r"\cdot",
    "±": r"\pm",
    "×": r"\times",
    "≈": r"\approx",
    "≤": r"\leq",
    "≥": r"\geq",
    "−": "-",
}
for _letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ":
    _name = unicodedata.name(_letter).split()[-1].replace("LAMDA", "LAMBDA")
    _MATH[_letter] = "\\" + (_name.lower() if _letter.islower() else _name.title())

_LATEX = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    **{sign: rf"\ensuremath{{{{{math}}}}}" for sign, math in _MATH.items()},
    **{sign: f"{{{sign}}}" for sign in "[]*'`"},  # Read as options after a line's end, or fused with a neighbour.
    '"': r"\texttt{\symbol{34}}",  # The default text font has no straight quote.
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "–": r"\textendash{}",
}


def printable(text: str) -> str:
    """Without line breaks, or control characters that a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", " ", text)


def latex(text: str) -> str:
    escaped = "".join(_LATEX.get(character, character) for character in printable(text))
    return re.sub(r"-(?=-)", "-{}", escaped)  # Two hyphens in a row would fuse into a dash.


def markdown(text: str) -> str:
    # An underscore within a word is no markup, and names are easier to read in the source without the backslash.
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def spreadsheet(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, quoted or not. A leading apostrophe keeps it text."""
    text = printable(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
