"""Write docs/reference.md from the package's docstrings: `python docs/make_reference.py`.

It parses the source and imports none of it, so the page does not depend on the installed libraries.
"""

import ast
import functools
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "reference.md"
WIDTH = 100
INTRODUCTION = """\
# API reference

Every [public name](architecture.md#public-names), as reached from `import ocbjax as ocb`. \
`docs/make_reference.py` writes this page from the docstrings, so edit those. \
"Sakhi (2023)" is [the thesis](thesis.md)."""


class Definition(NamedTuple):
    module: str
    node: ast.AST  # a module, class or function, or the value of an assignment


@functools.cache
def parsed(module: str) -> ast.Module | None:
    path = ROOT.joinpath(*module.split("."))
    files = [file for file in (path / "__init__.py", path.with_suffix(".py")) if file.is_file()]
    return ast.parse(files[0].read_text(encoding="utf-8")) if files else None


def find(module: str, name: str) -> Definition | None:
    """What `name` means in `module`, if the package defines it."""
    tree = parsed(module)
    for node in tree.body if tree else ():
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == name:
            return Definition(module, node)
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name:
            return Definition(module, node.value)
        if isinstance(node, ast.ImportFrom) and node.module and node.module != module:
            for alias in node.names:
                if (alias.asname or alias.name) == name:
                    return find(node.module, alias.name)
    inner = parsed(f"{module}.{name}")
    return Definition(f"{module}.{name}", inner) if inner else None


def exported(module: str) -> dict[str, Definition]:
    names = ast.literal_eval(find(module, "__all__").node)
    return {name: find(module, name) for name in sorted(names, key=str.lower)}


def lineage(cls: Definition) -> list[Definition]:
    """The class, and then its bases within the package."""
    bases = (find(cls.module, base.id) for base in cls.node.bases if isinstance(base, ast.Name))
    return [cls, *(ancestor for base in bases if base for ancestor in lineage(base))]


def methods(cls: Definition) -> dict[str, Definition]:
    """Its own and those that it inherits. An override with no docstring gives way to one that has it."""
    found: dict[str, Definition] = {}
    for module, owner in reversed(lineage(cls)):
        for node in owner.body:
            if isinstance(node, ast.FunctionDef) and (
                node.name not in found or node.name == "__init__" or ast.get_docstring(node)
            ):
                found[node.name] = Definition(module, node)
    return found


def expression(module: str, node: ast.AST) -> str:
    """A type or a default, with the package's constants and aliases written out."""

    class Expand(ast.NodeTransformer):
        def visit_Name(self, name: ast.Name) -> ast.AST:
            meaning = find(module, name.id)
            if meaning and isinstance(meaning.node, ast.expr) and "TypeVar" not in ast.unparse(meaning.node):
                return ast.Name(expression(*meaning))
            return name

    return ast.unparse(Expand().visit(ast.parse(ast.unparse(node), mode="eval"))).replace("'", '"')


def parameter(module: str, name: str, annotation: ast.AST | None, default: ast.AST | None) -> str:
    typed = f"{name}: {expression(module, annotation)}" if annotation else name
    return f"{typed} = {expression(module, default)}" if default else typed


def parameters(function: Definition) -> list[str]:
    module, given = function.module, function.node.args
    positional = given.posonlyargs + given.args
    defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults
    first, keywords = (
        [parameter(module, arg.arg, arg.annotation, default) for arg, default in zip(*pair, strict=True)]
        for pair in ((positional, defaults), (given.kwonlyargs, given.kw_defaults))
    )
    if given.posonlyargs:
        first.insert(len(given.posonlyargs), "/")
    star = [f"*{given.vararg.arg}"] if given.vararg else ["*"] * bool(keywords)
    rest = [f"**{given.kwarg.arg}"] if given.kwarg else []
    return [each for each in first + star + keywords + rest if each not in ("self", "cls")]


def fields(cls: Definition) -> list[str]:
    """The parameters of a dataclass or a named tuple; none if only the package can fill them in."""
    found: dict[str, tuple[bool, str]] = {}
    for module, owner in reversed(lineage(cls)):
        keyword = any("kw_only=True" in ast.unparse(each) for each in owner.decorator_list)
        for node in owner.body:
            if not isinstance(node, ast.AnnAssign) or "ClassVar" in ast.unparse(node.annotation):
                continue
            name, default = ast.unparse(node.target), node.value
            if isinstance(default, ast.Call) and ast.unparse(default.func) == "dataclasses.field":
                default = next((each.value for each in default.keywords if each.arg == "default"), None)
            if name == "_":
                keyword = True
            elif not name.startswith("_"):
                found[name] = keyword, parameter(module, name, node.annotation, default)
            elif default is None:
                return []
    first, keywords = ([text for kind, text in found.values() if kind == side] for side in (False, True))
    return first + ["*"] * bool(keywords) + keywords


def call(name: str, arguments: list[str], result: str = "") -> str:
    line = f"{name}({', '.join(arguments)}){result}"
    broken = "".join(f"    {argument},\n" for argument in arguments)
    return line if len(line) <= WIDTH else f"{name}(\n{broken}){result}"


def signature(name: str, definition: Definition) -> str:
    module, node = definition
    if isinstance(node, ast.ClassDef):
        constructor = methods(definition).get("__init__")
        arguments = parameters(constructor) if constructor else fields(definition)
        return call(f"class {name}", arguments) if arguments else f"class {name}"
    result = expression(module, node.returns).strip('"') if node.returns else "Any"
    if any("property" in ast.unparse(each) for each in node.decorator_list):
        return f"{name}: {result}"
    return call(name, parameters(definition), f" -> {result}")


def fenced(text: str, language: str) -> str:
    return f"```{language}\n{text}\n```"


def prose(text: str) -> str:
    """One line, in which the formulas outside backticks cannot be taken for markup."""
    parts = re.split(r"(`[^`]*`)", " ".join(text.split()))
    markup = r"[*\\$~]|<(?=[A-Za-z/])|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|\](?=[(\[])"
    parts[::2] = [re.sub(markup, r"\\\g<0>", part) for part in parts[::2]]
    return "".join(parts)


def section(title: str, body: str) -> str:
    entries = [
        re.fullmatch(r"(\w+(?:, \w+)*): (.*)", entry, re.DOTALL) for entry in re.split(r"\n(?=\S)", body)
    ]
    if not all(entries):
        return f"**{title}:** {prose(body)}"
    items = (f"- `{entry[1].replace(', ', '`, `')}`: {prose(entry[2])}" for entry in entries)
    return f"**{title}:**\n\n" + "\n".join(items)


def markdown(docstring: str | None) -> Iterator[str]:
    for block in re.split(r"\n\n+", docstring) if docstring else ():
        if block.startswith(">>>"):
            yield fenced(block, "pycon")
        elif block.startswith(" "):
            yield fenced(textwrap.dedent(block), "text")
        elif block.startswith("- "):
            yield "\n".join(map(prose, re.split(r"\n(?=- )", block)))
        elif titled := re.fullmatch(r"([A-Z][a-z ]+):\n( .*)", block, re.DOTALL):
            yield section(titled[1], textwrap.dedent(titled[2]))
        else:
            yield prose(block)


def link(name: str, label: str) -> str:
    return f"[`{label}`](#{name.lower().replace('.', '')})"


def entry(name: str, definition: Definition, shown: dict[Definition, str]) -> Iterator[str]:
    """`shown` names the class under which each method stands, so that an inherited one stands once."""
    short, node = name.rpartition(".")[2], definition.node
    yield f"### `{name}`"
    yield fenced(signature(short, definition), "python")
    yield from markdown(ast.get_docstring(node))
    inherited = []
    for method_name, method in methods(definition).items() if isinstance(node, ast.ClassDef) else ():
        docstring = ast.get_docstring(method.node)
        if method_name.startswith("_") and not (method_name == "__call__" and (docstring or name == "Loss")):
            continue
        if shown.setdefault(method, name) != name:
            inherited.append(link(f"{shown[method]}.{method_name}", method_name))
            continue
        yield f"#### `{name}.{method_name}`"
        yield fenced(signature(method_name, method), "python")
        yield from markdown(docstring)
    if inherited:
        yield f"`{short}` also has {', '.join(inherited)}."


def page() -> str:
    top = exported("ocbjax")
    modules = {name: found for name, found in top.items() if isinstance(found.node, ast.Module)}
    chapters = {"ocbjax": {name: found for name, found in top.items() if name not in modules}}
    for name, module in modules.items():
        chapters[name] = {f"{name}.{inner}": found for inner, found in exported(module.module).items()}

    blocks, shown = [INTRODUCTION, "\n".join(f"- {link(title, title)}" for title in chapters)], {}
    for title, names in chapters.items():
        blocks.append(f"## `{title}`")
        blocks += markdown(ast.get_docstring(modules[title].node)) if title in modules else ()
        blocks.append(", ".join(link(name, name.rpartition(".")[2]) for name in names))
        for name, definition in names.items():
            blocks += entry(name, definition, shown)
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
