"""Every link within the manual leads somewhere."""

import re

import pytest

from tests.docs.pages import PAGES, ROOT, prose, title


def links(page):
    """The file and the anchor of each link that stays in the repository."""
    for target in re.findall(r"\]\(([^)\s]+)\)", prose(page)):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=title)
def test_links_and_anchors_resolve(page):
    for path, anchor in links(page):
        assert path.exists()
        assert not anchor or anchor in anchors(path), f"{title(path)} has no #{anchor}"


def test_every_page_can_be_reached_from_the_readme():
    """A link to a folder, such as that of the recipes, reaches the pages in it."""
    reached, new = set(), {ROOT / "README.md"}
    while new:
        reached |= new
        targets = {path for page in new for path, _ in links(page)}
        new = {page for page in PAGES if {page, page.parent} & targets} - reached
    assert [title(page) for page in PAGES if page not in reached] == []
