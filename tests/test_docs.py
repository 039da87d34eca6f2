"""The manual agrees with the package."""

import collections
import functools
import inspect
import re
import runpy
import types
from pathlib import Path

import pytest

import ocbjax as ocb

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
REFERENCE = ROOT / "docs" / "reference.md"
MODULES = [name for name in ocb.__all__ if inspect.ismodule(getattr(ocb, name))]
NAMES = [*ocb.__all__, *(f"{module}.{name}" for module in MODULES for name in getattr(ocb, module).__all__)]
METHODS = types.FunctionType, classmethod, staticmethod, property, functools.cached_property
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def text_of(page):
    return page.read_text(encoding="utf-8")


def prose_of(page):
    return FENCE.sub("", text_of(page))


def named(name):
    return functools.reduce(getattr, name.split("."), ocb)


def public_methods():
    """Methods and properties that the package defines, as (the class's name, the method's)."""
    for name in NAMES:
        for owner in named(name).__mro__ if inspect.isclass(named(name)) else ():
            for attribute, value in vars(owner).items() if owner.__module__.startswith("ocbjax") else ():
                if not attribute.startswith("_") and isinstance(value, METHODS):
                    yield name, attribute


def anchors(page):
    """As GitHub makes them."""
    seen = collections.Counter()
    for heading in re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE):
        slug = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        yield f"{slug}-{seen[slug]}" if seen[slug] else slug
        seen[slug] += 1


def is_public(dotted):
    owner = ocb
    for part in dotted.split("."):
        if inspect.ismodule(owner):
            if part not in (*owner.__all__, "__all__", "__version__"):
                return False
        elif not hasattr(owner, part):  # a field with no default is only annotated
            return any(part in inspect.get_annotations(base) for base in getattr(owner, "__mro__", ()))
        owner = getattr(owner, part)
    return True


def test_the_reference_is_current():
    page = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))["page"]()
    current = text_of(REFERENCE) == page  # a diff of the two would take minutes
    assert current, "run: python docs/make_reference.py"


def test_the_reference_leaves_nothing_out():
    entries = dict(re.findall(r"^#{2,3} `(.*?)`$(.*?)(?=^#{2,3} |\Z)", text_of(REFERENCE), re.S | re.M))
    assert set(entries) == {"ocbjax", *NAMES}
    for name, method in public_methods():
        assert f"`{name}.{method}`" in entries[name] or f"[`{method}`]" in entries[name], (name, method)


def test_every_public_name_has_a_docstring():
    # A dataclass or a named tuple with none gets its signature as one.
    docs = {name: named(name).__doc__ or "" for name in NAMES}
    assert not [name for name, doc in docs.items() if not doc or doc.startswith(name.split(".")[-1] + "(")]


def test_every_public_method_has_a_docstring():
    def documented(cls, method):
        listed = isinstance(getattr(cls, method), property) and f"{method}: " in cls.__doc__
        return listed or inspect.getdoc(getattr(cls, method))

    assert not [(name, method) for name, method in public_methods() if not documented(named(name), method)]


@each_page
def test_links_resolve(page):
    known, broken = functools.cache(lambda file: set(anchors(file))), []
    for link in re.findall(r"(?<!\\)\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose_of(page))):
        path, _, anchor = link.partition("#")
        file = page.parent / path if path else page
        if "://" not in link and not (file.exists() and (not anchor or anchor in known(file))):
            broken.append(link)
    assert not broken


@each_page
def test_the_names_mentioned_are_public(page):
    classes = [name for name in ocb.__all__ if inspect.isclass(named(name))]
    names = re.findall(r"(?<![\w./])(?:ocb|ocbjax)\.(\w+(?:\.\w+)*)", text_of(page))
    for code in re.findall(r"`([^`\n]+)`", prose_of(page)):
        names += re.findall(rf"(?<![\w./])(?:{'|'.join(MODULES + classes)})(?:\.\w+)+", code)
    assert not [name for name in names if not is_public(name) and not name.endswith(".py")]


@each_page
def test_the_files_mentioned_exist(page):
    paths = re.findall(r"(?<![\w./])(?:ocbjax|tests|benchmarks|docs|notebooks)/[\w/]+\.\w+", text_of(page))
    assert not [path for path in paths if not (ROOT / path).exists()]


def test_the_readmes_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = [code for language, code in FENCE.findall(text_of(PAGES[0])) if language == "python"]
    assert blocks
    namespace = {"__name__": "__main__"}
    for code in blocks:
        exec(compile(code, "README.md", "exec"), namespace)
