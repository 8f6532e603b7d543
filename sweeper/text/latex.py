"""Any text as LaTeX that prints it."""

from sweeper.text import terminal

_GREEK_COMMANDS = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho varsigma "
    "sigma tau upsilon varphi chi psi omega epsilon vartheta phi mu "
    "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_GREEK = dict(zip("αβγδεζηθικλμνξπρςστυφχψωϵϑϕµΓΔΘΛΞΠΣΥΦΨΩ", _GREEK_COMMANDS.split(), strict=True))
_SIGNS = {"±": "pm", "×": "times", "≤": "leq", "≥": "geq", "∞": "infty"}
_ACCENTED = str.maketrans("άέήίόύώϊϋΐΰΆΈΉΊΌΎΏΪΫ", "αεηιουωιυιυΑΕΗΙΟΥΩΙΥ")
"""LaTeX has these letters as symbols only, which take no Greek accent."""
_LATEX = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {char: f"$\\{command}$" for char, command in (_GREEK | _SIGNS).items()}
    # LaTeX has no commands for the Greek letters that look like Latin ones.
    | dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True))  # noqa: RUF001
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # At the start of a row, these would be read as arguments of the `\\` before them.
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "−": "$-$",
        "–": "--",
    }
)


def in_latex(text: str) -> str:
    """Pandas' own escapes leave `<`, `|`, `[` and all symbols as they are."""
    return terminal.one_line(text).translate(_ACCENTED).translate(_LATEX)
