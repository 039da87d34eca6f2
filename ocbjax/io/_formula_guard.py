"""Keeping text in a CSV file from becoming a spreadsheet's formula, reversibly."""

import re

from ocbjax._columns import cells

# Text that already looks guarded gets one more apostrophe, so no two names are written alike.
_RISKY = r"'*[=+\-@\t\r]"
GUARDED = f"^'({_RISKY})"


def guard(text: str) -> str:
    """`text` as it should be written. A number such as -1 is no formula, and stays one.

    >>> guard("=x"), guard("'=x"), guard("'x"), guard("-1")
    ("'=x", "''=x", "'x", '-1')
    """
    return f"'{text}" if re.match(_RISKY, text) and not re.fullmatch(cells.NUMBER, text) else text


def unguard(text: str) -> str:
    """The inverse of `guard`. The readers apply it to every cell of a delimited file."""
    return re.sub(GUARDED, r"\1", text)
