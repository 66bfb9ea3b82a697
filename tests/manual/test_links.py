"""A reader can reach every page from the README, and no link leads nowhere."""

import pytest

from tests.manual import pages

PAGES = sorted(pages.DOCS.rglob("*.md"))
SHOP = pages.CHECKOUT / "example_project" / "README.md"


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in pages.anchors(target))


@pytest.mark.parametrize(
    "page", [pages.README, SHOP, *PAGES], ids=lambda page: str(page.relative_to(pages.CHECKOUT))
)
def test_every_relative_link_and_anchor_resolves(page):
    links = pages.relative_links(page.read_text())

    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_every_page_is_in_the_table_of_the_readme():
    listed = pages.relative_links(pages.section(pages.README, "Manual"))

    assert {pages.CHECKOUT / link for link in listed} == {SHOP, *PAGES}
