"""For MkDocs: the manual links to examples and notebooks, so the site carries those files too."""

from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent


def on_files(files, config):
    for path in (*ROOT.glob("examples/*.py"), *ROOT.glob("notebooks/*.ipynb")):
        files.append(File(str(path.relative_to(ROOT)), str(ROOT), config.site_dir, False))
    return files


def on_page_markdown(markdown, **_):
    return markdown.replace("](../", "](")
