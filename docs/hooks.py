"""The site's pages that are not in docs/: the README, the reference, and linked source files."""

import inspect
import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File

import metricopt as mo

ROOT = Path(__file__).parents[1]
SOURCE_LINK = re.compile(r"\]\(\.\./([\w./]+)\)")
LIST_SECTION = re.compile(r"^(Parameters|Attributes|Returns)\n-+\n((?:.+\n?)+)", re.MULTILINE)


class ListsAsWritten(griffe.Extension):
    """Parsed, parameters that share a line would all be shown with the first one's default."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = LIST_SECTION.sub(bullets, obj.docstring.value)


def bullets(section):
    lines = [f"**{section[1]}**", ""]
    for entry in re.split(r"\n(?=\S)", section[2].strip()):
        head, _, description = entry.partition("\n")
        names, colon, kind = head.partition(" : ")
        end = "" if head.endswith(",") else "<br>"
        lines.append(f"- `{names}`{colon}{kind}{end}{' '.join(description.split())}")
    return "\n".join(lines) + "\n"


def on_files(files, config):
    pages = {"index.md": (ROOT / "README.md").read_text("utf-8").replace("](docs/", "](")}
    for module in (mo, mo.recipes, mo.plot, mo.testing, mo.forms, mo.pieces):
        pages[f"reference/{module.__name__}.md"] = reference(module)
    for page in files.documentation_pages():
        for path in SOURCE_LINK.findall(page.content_string):
            pages[f"source/{path}.md"] = listing(ROOT / path)
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown, **_):
    return SOURCE_LINK.sub(r"](source/\1.md)", markdown)


def reference(module):
    blocks = [f"# {module.__name__}", module.__doc__]
    for name in module.__all__:
        value = getattr(module, name)
        if not inspect.ismodule(value):
            # What every term or model can do is shown once, on its base.
            inherited = {mo.Term, mo.Constraint, mo.Model}.isdisjoint(ancestors(value))
            options = f"    options: {{inherited_members: {inherited}}}"
            blocks.append(f"::: {module.__name__}.{name}\n{options}")
    return "\n\n".join(blocks)


def ancestors(value):
    return getattr(value, "__mro__", ())[1:]


def listing(path):
    blocks = [f"# {path.relative_to(ROOT).as_posix()}"]
    for file in sorted(path.glob("*.py")) if path.is_dir() else [path]:
        blocks += [f"## {file.name}", f"```python\n{file.read_text('utf-8')}```"]
    return "\n\n".join(blocks)
