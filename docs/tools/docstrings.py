"""Docstrings are written for a terminal. This Griffe extension keeps Markdown from misreading them."""

import re

import griffe

MARKUP = re.compile(r"[*\\$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|\](?=\s?[(\[])")
SHARED_ENTRY = re.compile(r"^ {4}\w+(?:, \w+)+:", re.MULTILINE)


class PlainDocstrings(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring:
            obj.docstring.value = "\n\n".join(map(as_markdown, obj.docstring.value.split("\n\n")))

    def on_function_instance(self, *, func: griffe.Function, **_: object) -> None:
        """Show the value of a default that is a private constant."""
        for parameter in func.parameters:
            constant = func.module.members.get(str(parameter.default))
            if isinstance(constant, griffe.Attribute):
                parameter.default = constant.value


def as_markdown(block: str) -> str:
    if block.startswith(">>>"):
        return f"```pycon\n{block}\n```"
    if block.startswith(" "):  # a formula, which is shown as it is laid out
        return block
    # Griffe would take the second name in "a, b: ..." for a type, unless the space cannot break.
    block = SHARED_ENTRY.sub(lambda entry: entry[0].replace(", ", ",\N{NO-BREAK SPACE}"), block)
    parts = re.split(r"(`[^`]*`)", block)
    parts[::2] = [MARKUP.sub(r"\\\g<0>", part).replace("<", "&lt;") for part in parts[::2]]
    return "".join(parts)
