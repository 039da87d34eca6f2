"""How results look in a notebook, and users' text made safe to show."""

import html
import re
from collections.abc import Iterable
from typing import Any

# Terminal codes, line breaks, changes of writing direction, and halves of characters.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

# Text and background are inherited, and these mid tones show on light and dark themes alike.
GOOD, CAUTION, NEUTRAL = "#2e9e5b", "#d9822b", "#8a8f98"
_CELL = "padding:0.1em 1.2em 0.1em 0;border:0;text-align:left;vertical-align:top;color:inherit"


def printable(text: object) -> str:
    r"""The text on one line, with control characters spelled out.

    >>> print(printable("red\x1b[31m\n"))
    red\x1b[31m\n
    """
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def confidence(delta: float) -> str:
    return f"{100 * (1 - delta):.10g}% confidence"


def pretty(record: object, printer: Any, cycle: bool) -> None:
    """A `_repr_pretty_` that makes IPython show what `print` does."""
    printer.text(str(record))


def card(
    headline: str, rows: Iterable[tuple[str, str, str]], notes: Iterable[str] = (), *, accent: str = NEUTRAL
) -> str:
    """HTML for a headline, rows of (name, figure, remark) and notes. All are plain text."""
    table = "".join(
        f'<tr style="background:none"><td style="{_CELL};max-width:20em">{_escaped(name)}</td>'
        f'<td style="{_CELL};white-space:nowrap"><b>{_escaped(figure)}</b></td>'
        f'<td style="{_CELL};opacity:0.8">{_escaped(remark)}</td></tr>'
        for name, figure, remark in rows
    )
    paragraphs = "".join(f'<div style="margin-top:0.4em">{_escaped(note)}</div>' for note in notes)
    # The classes stop MathJax from typesetting what lies between two dollar signs.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" '
        f'style="border-left:4px solid {accent};padding:0.3em 0.9em;margin:0.3em 0;max-width:56em;'
        'overflow-wrap:break-word">'
        f"<div><b>{_escaped(headline)}</b></div>"
        '<table style="margin:0.4em 0 0;border:0;border-collapse:collapse;width:auto;table-layout:auto;'
        f'font-size:inherit;color:inherit">{table}</table>{paragraphs}</div>'
    )


def _escaped(text: str) -> str:
    return html.escape(printable(text))
