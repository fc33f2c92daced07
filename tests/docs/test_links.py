import re
from itertools import pairwise
from urllib.parse import urlsplit

import pytest

from support.pages import PAGES, tokens


def links(page):
    inline = [child for token in tokens(page) for child in token.children or ()]
    addresses = [urlsplit(child.attrs[key]) for child in inline for key in ("href", "src") if key in child.attrs]
    return [
        ((page.parent / each.path).resolve() if each.path else page, each.fragment)
        for each in addresses
        if not each.scheme
    ]


def anchors(page):
    """As GitHub makes them."""
    headings = [token.content for before, token in pairwise(tokens(page)) if before.type == "heading_open"]
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    for path, anchor in links(page):
        assert path.exists()
        assert not anchor or anchor in anchors(path)


def test_the_readme_links_to_every_page():
    readme, *manual = PAGES
    assert set(manual) <= {path for path, _ in links(readme)}
