"""Users' text as LaTeX that pdflatex prints with its own fonts."""

import re
import unicodedata

SMALL_GREEK = (
    r"\alpha \beta \gamma \delta \varepsilon \zeta \eta \theta \iota \kappa \lambda \mu \nu \xi o "
    r"\pi \rho \varsigma \sigma \tau \upsilon \varphi \chi \psi \omega"
)
CAPITAL_GREEK = (
    r"A B \Gamma \Delta E Z H \Theta I K \Lambda M N \Xi O \Pi P \Sigma T \Upsilon \Phi X "
    r"\Psi \Omega"
)
MATHS = dict(zip("αβγδεζηθικλμνξοπρςστυφχψω", SMALL_GREEK.split(), strict=True))
MATHS |= dict(zip("ΑΒΓΔΕΖΗΘΙΚΛΜΝΞΟΠΡΣΤΥΦΧΨΩ", CAPITAL_GREEK.split(), strict=True))
MATHS |= {"µ": r"\mu", "ϵ": r"\epsilon", "ϑ": r"\vartheta", "ϕ": r"\phi", "ℓ": r"\ell"}
MATHS |= {"±": r"\pm", "×": r"\times", "−": "-", "·": r"\cdot", "→": r"\to", "∞": r"\infty"}
MATHS |= {"≤": r"\leq", "≥": r"\geq", "≈": r"\approx", "†": r"\dagger", "‡": r"\ddagger"}
MATHS |= {"↑": r"\uparrow", "↓": r"\downarrow", "²": "^2", "³": "^3", "°": r"^\circ"}
ESCAPES = {character: f"${formula}$" for character, formula in MATHS.items()}
ESCAPES |= {character: f"\\{character}" for character in "&%$#_{}"}
ESCAPES |= {character: f"{{{character}}}" for character in "[]*"}  # or \\ would read them
ESCAPES |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "–": "--"}
ESCAPES |= {"-": "-{}"}  # before another, which it would join
ESCAPES |= {chr(code): " " for code in [*range(32), 127]}
# Its fonts have these, and the Latin letters with any accent but the ogonek.
PRINTABLE, OGONEK = "ßæÆœŒøØłŁı—‘’“”", "\u0328"


def latex_text(text: str) -> str:
    letters = "".join(map(_without_greek_accent, unicodedata.normalize("NFC", text)))
    return re.sub(r"-(?=-)|[^-]", lambda found: ESCAPES.get(found[0], found[0]), letters)


def declarations(latex: str) -> list[str]:
    """Return a preamble that prints as its code each character that pdflatex has no font for."""
    codes = sorted({f"{ord(c):04X}" for c in latex if not _is_printable(c)})
    lines = [rf"\DeclareUnicodeCharacter{{{code}}}{{{{[U+{code}]}}}}" for code in codes]
    return [r"\ifdefined\DeclareUnicodeCharacter", *lines, r"\fi"] if lines else []


def _without_greek_accent(character: str) -> str:
    letter = unicodedata.normalize("NFD", character)[0]
    return letter if letter in MATHS else character


def _is_printable(character: str) -> bool:
    parts = unicodedata.normalize("NFD", character)
    is_latin = parts[0].isascii() and character < "\u0180" and OGONEK not in parts
    return is_latin or parts[0] in MATHS or character in ESCAPES or character in PRINTABLE
