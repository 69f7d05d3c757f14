"""Keeping a user's text as text in each format."""

import re
import unicodedata

_LATEX = {
    **{sign: "\\" + sign for sign in "&%$#{}"},
    # In LaTeX's default font encoding the text fonts lack these, and print others in their place.
    **{sign: rf"\texttt{{\symbol{{{ord(sign)}}}}}" for sign in '"^~_'},
    **{
        sign: rf"\ensuremath{{{math}}}"
        for sign, math in {"≈": r"\approx", "≤": r"\leq", "≥": r"\geq", "−": "-"}.items()
    },
    "\\": r"\textbackslash{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "'": r"\textquotesingle{}",
    "`": r"\textasciigrave{}",
    # After a line's end these would be read as its options.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "–": r"\textendash{}",
    "†": r"\dag{}",
    "‡": r"\ddag{}",
    "§": r"\S{}",
    "¶": r"\P{}",
    "°": r"\textdegree{}",
    "·": r"\textperiodcentered{}",
    "±": r"\ensuremath{\pm}",
    "×": r"\ensuremath{\times}",
}
for _letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ":
    _name = unicodedata.name(_letter).split()[-1].replace("LAMDA", "LAMBDA")
    _LATEX[_letter] = rf"\ensuremath{{\{_name.lower() if _letter.islower() else _name.title()}}}"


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
