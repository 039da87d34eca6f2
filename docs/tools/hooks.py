"""MkDocs hooks: the README and the notebooks as pages, formulas as MathML, and a complete reference."""

import html
import inspect
import logging
import re
from pathlib import Path

import nbformat
from latex2mathml.converter import convert
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from nbconvert import MarkdownExporter

ROOT = Path(__file__).resolve().parents[2]
log = logging.getLogger("mkdocs.hooks")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    def add(path: str, content: str | bytes) -> None:
        files.append(File.generated(config, path, content=content))

    add("index.md", as_page((ROOT / "README.md").read_text(encoding="utf-8")))
    for name in ("LICENSE", "CITATION.cff"):
        add(name, (ROOT / name).read_bytes())
    for path in sorted(ROOT.glob("notebooks/*.ipynb")):
        text, resources = MarkdownExporter().from_notebook_node(
            nbformat.read(path, as_version=4), {"unique_key": path.stem}
        )
        add(f"notebooks/{path.stem}.md", as_page(text))
        for name, picture in resources["outputs"].items():
            add(f"notebooks/{name}", picture)
    return files


def as_page(text: str) -> str:
    """Text from outside docs/, whose links are written for the repository's layout."""
    return re.sub(r"(\]\((?:\.\./)?)docs/", r"\1", text).replace(".ipynb)", ".md)")


def on_page_markdown(markdown: str, **_: object) -> str:
    return re.sub(r"\]\(\.\./((?:\.\./)*notebooks/[\w-]+)\.ipynb\)", r"](\1.md)", markdown)


def on_page_content(content: str, **_: object) -> str:
    """Browsers draw MathML themselves, so the site loads no script from elsewhere."""

    def mathml(found: re.Match[str]) -> str:
        return convert(html.unescape(found[2]), display="block" if found[1] == "div" else "inline")

    return re.sub(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', mathml, content, flags=re.S)


def on_post_build(config: MkDocsConfig) -> None:
    import ocbjax

    names = {f"ocbjax.{name}" for name in ocbjax.__all__}
    for module in (getattr(ocbjax, name) for name in ocbjax.__all__):
        if inspect.ismodule(module):
            names |= {f"{module.__name__}.{name}" for name in module.__all__}
    for name in sorted(names - set(config.plugins["mkdocstrings"].handlers.inventory)):
        log.warning("%s is public, but is not in docs/reference/api", name)
