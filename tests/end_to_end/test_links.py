"""The links between the pages of the manual lead to files and headings that exist."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors_of(page):
    """As GitHub derives them from the headings."""
    headings = re.findall(r"^#+ (.+)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def is_broken(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return not target.exists() or (anchor != "" and anchor not in anchors_of(target))


def test_no_link_is_broken():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
    links = [
        (page, link)
        for page in pages
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page))
    ]
    assert links
    assert [(page.name, link) for page, link in links if is_broken(page, link)] == []
