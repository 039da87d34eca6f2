"""The syntax of one line of Vowpal Wabbit's text format."""

import functools
import re
from typing import NamedTuple

from ocbjax._columns import cells
from ocbjax.io._vowpal_events import Features, finite, require_utf8

# VW separates words by spaces and tabs only, whereas str.split would also cut at a no-break space.
_WORD = re.compile(r"[^ \t]+")
_LOOKS_NUMERIC = re.compile(r"[-+]?(\.?[0-9]|(nan|inf|infinity)$)|$", re.IGNORECASE)
_LABEL = re.compile(r"\d+(:[-+.\deE]+){1,2}(,\d+:[-+.\deE]+)*")
_ROLES = ("shared", "action", "slot")


class Line(NamedTuple):
    kind: str  # "ccb", "slates" or ""
    role: str  # one of `_ROLES`
    label: tuple[str, ...]  # the words after those two
    tag: str
    features: Features


def parse_line(text: str) -> Line:
    require_utf8(text)
    head, bar, body = text.rstrip("\n").partition("|")
    return Line(*_head(head, bar), _features(body))


@functools.lru_cache(1024)
def _head(head: str, bar: str) -> tuple[str, str, tuple[str, ...], str]:
    words, tag = _WORD.findall(head), ""
    touches = bool(words) and head.endswith(words[-1])
    if words and (words[-1].startswith("'") or (touches and bar)):
        tag = words.pop()
        lost = _LABEL.fullmatch(tag) and not any(word.count(":") > 1 for word in words)
        if (tag == "shared" and not words) or (lost and (tag.count(":") > 1 or "slates" in words)):
            raise ValueError(f"{tag!r} touches the |, which makes it a tag: put a space between them")
    kind, role = "", "action"
    if words and words[0] in ("ccb", "slates"):
        kind, role, *words = [*words, ""] if len(words) == 1 else words
        if role not in _ROLES:
            raise ValueError(
                f"{kind} must be followed by shared, action or slot, and a space, got {head!r:.60}"
            )
    elif words and words[0] == "shared":
        role = words.pop(0)
    elif words and "shared" in words[0].lower():  # or it would pass for one more action
        raise ValueError(f"a shared line must start with exactly `shared`, got {words[0]!r:.60}")
    if words and role == "shared" and kind != "slates":
        raise ValueError(f"a shared line has no label, got {head.strip()!r:.60}")
    # With no features, only a space shows that the label is whole and was not cut short.
    if not bar and words and (touches or not re.fullmatch(r"[-+.:,\deE]+", "".join(words))):
        raise ValueError(f"expected a label, | and features, got {head[:60]!r}")
    return kind, role, tuple(words), tag.removeprefix("'")


def _features(body: str) -> Features:
    features: dict[str, float] = {}
    for section in body.split("|"):
        words, prefix, scale, unnamed = _WORD.findall(section), "", 1.0, 0
        if words and section.startswith(words[0]):
            namespace, colon, value = words.pop(0).partition(":")
            prefix = f"{namespace}^" if namespace else ""
            scale = finite(f"the weight of namespace {namespace!r}", value) if colon else 1.0
        for word in words:
            name, colon, value = word.partition(":")
            if not name:
                name, unnamed = f"[{unnamed}]", unnamed + 1
            name, number = prefix + name, 1.0
            if colon and _LOOKS_NUMERIC.match(value):
                number = finite(f"feature {name!r}", value)
            elif colon:
                name = f"{name}={value}"
            total = features[name] = features.get(name, 0.0) + scale * number
            if abs(total) > cells.LARGEST:
                raise ValueError(f"feature {name!r} must be finite (in float32), got {total}")
    return features  # pyright: ignore[reportReturnType]
