"""Every released name and argument is still there. `python tests/test_released.py` lists today's."""

import inspect
from pathlib import Path

import ocbjax as ocb

RELEASED = Path(__file__).with_name("released.txt")


def public(owner, prefix=""):
    """Each name, with the arguments that can be given by position, and then the others after a star."""
    names = owner.__all__ if inspect.ismodule(owner) else [name for name in dir(owner) if name[0] != "_"]
    for name in names:
        member = getattr(owner, name)
        if callable(member) and not str(getattr(member, "__module__", "")).startswith("ocbjax"):
            continue  # inherited from Flax or from a tuple
        arguments = inspect.signature(member).parameters.values() if callable(member) else ()
        named = [each for each in arguments if each.name[0] != "_" and "VAR" not in each.kind.name]
        yield prefix + name, [("*" if each.kind == each.KEYWORD_ONLY else "") + each.name for each in named]
        if inspect.ismodule(owner) and (inspect.ismodule(member) or inspect.isclass(member)):
            yield from public(member, f"{prefix}{name}.")


def test_released_names_and_arguments_remain():
    today, lost = dict(public(ocb)), []
    for name, *arguments in map(str.split, RELEASED.read_text().splitlines()):
        positional, now = [each for each in arguments if each[0] != "*"], today.get(name)
        if now is None or now[: len(positional)] != positional or not set(arguments) <= set(now):
            lost.append(name)
    assert not lost


if __name__ == "__main__":
    for name, arguments in public(ocb):
        print(name, *arguments)
