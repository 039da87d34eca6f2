"""Keeping text in a CSV file from becoming a spreadsheet's formula, reversibly."""

import re

from ocbjax._columns import cells

# Text that already looks guarded gets one more apostrophe, so no two names are written alike.
# Some spreadsheets trim a cell's spaces, and take the full-width signs for the usual ones.
_RISKY = "'*(?: *[=+\\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n])"
_NUMBER = f" *{cells.NUMBER} *"
GUARDED = f"^'({_RISKY})"


def guard(text: str) -> str:
    """`text` as it should be written. A number such as -1 is no formula, and stays one.

    >>> guard("=x"), guard("'=x"), guard("'x"), guard("-1")
    ("'=x", "''=x", "'x", '-1')
    """
    return f"'{text}" if re.match(_RISKY, text) and not re.fullmatch(_NUMBER, text) else text


def unguard(text: str) -> str:
    """The inverse of `guard`. The readers apply it to every cell of a delimited file."""
    return re.sub(GUARDED, r"\1", text)
