"""The docs as files: their generated pages, their links, and the site that is built from them."""

import re
import sys

import pytest

from fraudray.config.specs import spec
from tests.support.helpers import REPOSITORY, run
from tools import reference

PAGES = [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/**/*.md")]
SOURCES = (".py", ".yaml", ".html", ".ipynb")


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors(page):
    """Those that a repository browser gives the headings."""
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in re.findall(r"(?m)^#+ (.*)", prose(page))}


def test_the_reference_is_up_to_date():
    for path, text in reference.pages().items():
        assert (REPOSITORY / path).read_text() == text, f"{path} is out of date. Run `make reference`."


def test_a_spec_key_must_have_a_description(monkeypatch):
    class Extended(spec.Spec):
        undescribed: int = 0

    for module in (spec, reference):
        monkeypatch.setattr(module, "Spec", Extended)
    with pytest.raises(ValueError, match="'undescribed' has no description"):
        reference.pages()


def test_links_work_in_a_repository_browser():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))]
    assert len(links) > 100
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), f"{page}: {link}"
        assert not anchor or anchor in anchors(target), f"{page}: {link}"


def test_the_index_lists_every_page():
    index = REPOSITORY / "docs/README.md"
    pages = {str(page.relative_to(index.parent)) for page in index.parent.rglob("*.md") if page != index}
    assert pages <= set(re.findall(r"\]\(([^)#]+)", index.read_text()))


def test_the_code_mentions_only_pages_that_exist():
    folders = ("fraudray", "jobs", "cluster", "benchmarks", "notebooks", "tools")
    files = [file for folder in folders for file in (REPOSITORY / folder).rglob("*.*") if file.suffix in SOURCES]
    mentioned = {path for file in files for path in re.findall(rb"docs/[\w/-]+\.md", file.read_bytes())}
    assert mentioned
    assert not [path for path in mentioned if not (REPOSITORY / path.decode()).exists()]


def test_the_site_has_search_and_loads_nothing_from_other_hosts(tmp_path):
    built = run(sys.executable, "-m", "mkdocs", "build", "-f", REPOSITORY / "mkdocs.yml", "--site-dir", tmp_path)
    assert built.returncode == 0, built.stderr
    assert "--expect-rows" in (tmp_path / "search/search_index.json").read_text()
    remote = r"""(?:<(?:script|link|img|iframe)\b[^>]*\b(?:src|href)=|url\(|@import )["']?(?:https?:)?//[^>)]*"""
    for file in (*tmp_path.rglob("*.html"), *tmp_path.rglob("*.css")):
        assert re.findall(remote, file.read_text()) == [], file
