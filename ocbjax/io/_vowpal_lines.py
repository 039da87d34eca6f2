"""The syntax of one line of Vowpal Wabbit's text format."""

import re
from typing import NamedTuple

from ocbjax.io._vowpal_decisions import Features, finite

# VW separates words by spaces and tabs only, whereas str.split would also cut at a no-break space.
_WORD = re.compile(r"[^ \t]+")
_LOOKS_NUMERIC = re.compile(r"[-+]?(\.?[0-9]|(nan|inf|infinity)$)|$", re.IGNORECASE)


class Label(NamedTuple):
    action: str
    cost: float
    probability: float


class Line(NamedTuple):
    """`listed` holds the actions that the label names as available, without a cost."""

    shared: bool
    label: Label | None
    listed: tuple[str, ...]
    features: Features


def parse_line(text: str) -> Line:
    head, bar, body = text.partition("|")
    if not bar:
        raise ValueError(f"expected a label, | and features, got {text[:60]!r}")
    words = _WORD.findall(head)
    if words and (words[-1].startswith("'") or head.endswith(words[-1])):
        tag = words.pop()
        if not words and (tag == "shared" or re.fullmatch(r"\d+:[-+.\deE]+:[-+.\deE]+", tag)):
            raise ValueError(f"{tag!r} touches the |, which makes it a tag: put a space between them")
    if words == ["shared"]:
        return Line(True, None, (), _features(body))
    labels = [_label(word) for word in words if ":" in word]
    if len(labels) > 1:
        raise ValueError(f"only one action can have a cost, got {head.strip()!r}")
    listed = tuple(word for word in words if ":" not in word)
    return Line(False, labels[0] if labels else None, listed, _features(body))


def _label(word: str) -> Label:
    parts = word.split(":")
    if len(parts) != 3:
        raise ValueError(f"a label must be action:cost:probability, got {word!r}")
    return Label(parts[0], finite("the cost", parts[1]), finite("the probability", parts[2]))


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
            features[name] = features.get(name, 0.0) + scale * number
    return dict(features)
