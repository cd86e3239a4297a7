"""When the site is built: check that no page is left out."""

from pathlib import Path


def define_env(env):
    docs_directory = Path(__file__).parent  # Zensical has no check of its own for this
    nav_entries = (docs_directory.parent / "mkdocs.yml").read_text("utf-8").split()
    pages = [page.relative_to(docs_directory).as_posix() for page in docs_directory.rglob("*.md")]
    if omitted := [page for page in pages if page not in nav_entries]:
        raise ValueError(f"These pages are not in the nav of mkdocs.yml: {omitted}")
