"""The features of a JSON object, which is parsed as a tuple of its (key, value) pairs: a key may recur."""

import collections
from collections.abc import Iterable
from operator import itemgetter
from typing import Any

from ocbjax._columns import cells
from ocbjax.io._vowpal_events import Features, finite

Pairs = tuple[tuple[str, Any], ...]
_Found = list[tuple[str, str, float | str]]  # a feature's former name, its name and its value


def features_of(node: Pairs, origins: list[tuple[str, str]] | None = None) -> Features:
    """`origins` gains a pair for each: the name that the first release gave it, and its own."""
    found: _Found = []
    _collect(node, "", "", found)
    if origins is not None:
        origins += map(itemgetter(0, 1), found)
    return _merged(list(map(itemgetter(1, 2), found)))


def former_features_of(node: Pairs) -> Features:
    """As the first release read them: an object in an array is known by its place, and a key counts once."""
    found: _Found = []
    _collect(_last_values(node), "", "", found)
    return _merged([(former, value) for former, _, value in found])


def _merged(found: list[tuple[str, float | str]]) -> Features:
    """Numbers under one name add up. Several texts under one name are each counted, as "name=text"."""
    if len(features := dict(found)) == len(found):
        return features
    times, sums = collections.Counter(name for name, _ in found), collections.defaultdict(float)
    for name, value in found:
        if not isinstance(value, str):
            sums[name] += value
        elif times[name] > 1:
            sums[f"{name}={value}"] += 1
    texts = {name: value for name, value in found if isinstance(value, str) and times[name] == 1}
    return texts | {name: finite(f"feature {name!r}", total) for name, total in sums.items()}


def _collect(pairs: Iterable[tuple[str, Any]], former: str, prefix: str, found: _Found) -> None:
    """As VW reads them: keys that start with _ are no features, save `_text`; false and null are absent."""
    for key, value in pairs:
        if key[:1] != "_":
            key = key.strip()  # as column names are
            _collect_value(value, former + key, prefix + key, found)
        elif key == "_text" and type(value) is str:
            found += [(f"{former}_text={word}", f"{prefix}_text={word}", 1.0) for word in value.split()]


def _collect_value(value: Any, former: str, name: str, found: _Found) -> None:
    if (kind := type(value)) is str or (kind is float and abs(value) <= cells.LARGEST):
        found.append((former, name, value))
    elif kind is tuple:
        _collect(value, f"{former}^", f"{name}^", found)
    elif kind is list:
        bare = 0  # objects share the array's namespace, and the rest are known by their places
        for place, item in enumerate(value):
            own = name if type(item) is tuple else f"{name}^[{bare}]"
            _collect_value(item, f"{former}^[{place}]", own, found)
            bare += type(item) is not tuple
    elif value is not None and value is not False:
        found.append((former, name, 1.0 if value is True else finite(f"feature {name!r}", value)))


def _last_values(node: Any) -> Any:
    if type(node) is tuple:
        return tuple((key, _last_values(value)) for key, value in dict(node).items())
    return list(map(_last_values, node)) if type(node) is list else node
