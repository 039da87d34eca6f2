"""Propensities that the user states, in place of a column."""

import csv
import fractions
import numbers
from collections.abc import Mapping

Stated = numbers.Real | float | Mapping

INSTEAD = (
    "Name their column in `propensity`; for an A/B test, give propensity=0.5 or each arm's share, as in "
    'propensity={"a": 0.2, "b": 0.8}; or give estimate_propensities=True, for an estimate with no certificate'
)


def parsed(text: str) -> float | dict[str, float] | None:
    """What the text of a flag states, or None if it can only be a column's name.

    >>> parsed("1/4"), parsed('a=20%, "b, c=0.8"'), parsed("p")
    (0.25, {'a': 0.2, 'b, c': 0.8}, None)
    """
    try:
        if "=" not in text:
            return _share(text)
        arms = [arm.rpartition("=") for arm in next(csv.reader([text], skipinitialspace=True))]
        shares = {name.strip(): _share(share) for name, _, share in arms}
    except (ValueError, ArithmeticError, csv.Error):
        return None
    return shares if len(shares) == len(arms) and all(shares) else None


def _share(text: str) -> float:
    return float(fractions.Fraction(text[:-1] + "e-2" if text.endswith("%") else text))
