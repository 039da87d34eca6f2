"""The manual agrees with the package. `mkdocs build` checks its links, and .ci/run runs its examples."""

import functools
import inspect
import re
import runpy
import types
from pathlib import Path

import pytest

import ocbjax as ocb

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
MODULES = [name for name in ocb.__all__ if inspect.ismodule(getattr(ocb, name))]
NAMES = [*ocb.__all__, *(f"{module}.{name}" for module in MODULES for name in getattr(ocb, module).__all__)]
METHODS = types.FunctionType, classmethod, staticmethod, property, functools.cached_property
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
EXAMPLES = runpy.run_path(str(ROOT / "docs" / "tools" / "examples.py"))

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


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
def test_the_names_mentioned_are_public(page):
    classes = [name for name in ocb.__all__ if inspect.isclass(named(name))]
    names = re.findall(r"(?<![\w./])(?:ocb|ocbjax)\.(\w+(?:\.\w+)*)", text_of(page))
    for code in re.findall(r"`([^`\n]+)`", prose_of(page)):
        names += re.findall(rf"(?<![\w./])(?:{'|'.join(MODULES + classes)})(?:\.\w+)+", code)
    assert not [name for name in names if not is_public(name) and not name.endswith((".py", ".md"))]


@each_page
def test_the_files_mentioned_exist(page):
    paths = re.findall(r"(?<![\w./])(?:ocbjax|tests|benchmarks|docs|notebooks)/[\w/]+\.\w+", text_of(page))
    assert not [path for path in paths if not (ROOT / path).exists()]


@each_page
def test_no_python_block_escapes_the_runner(page):
    assert set(re.findall(r"^\s*```(\w+)", text_of(page), re.M)) <= {"python", "text", "sh", "csv", "json"}
    assert text_of(page).count("```python") == len(EXAMPLES["EXAMPLE"].findall(text_of(page)))


@pytest.mark.parametrize(
    ("code", "passes"),
    [
        ("print('gain', gain)", True),
        ("print('gain', gain + 0.001)", True),
        ("print('gain', 2 * gain)", False),
        ("print('loss', gain)", False),
        ("print('gain', undefined)", False),
        ("import warnings; warnings.warn('void'); print('gain', gain)", False),
    ],
)
@pytest.mark.filterwarnings("default")
def test_a_broken_example_fails(tmp_path, code, passes):
    page = tmp_path / "page.md"
    page.write_text(f"```python\ngain = 0.5\n```\n\n```python\n{code}\n```\n\n```text\ngain 0.5\n```\n")
    assert EXAMPLES["run"](page, save=False) is passes
