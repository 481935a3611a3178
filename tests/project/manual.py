"""The manual's pages, and their parts."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    *sorted(ROOT.glob("*/README.md")),
    *sorted(ROOT.glob("docs/*.md")),
]
FENCED = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return FENCED.sub("", page.read_text())


def blocks(page):
    """Each block's language and text."""
    return [block[3:-3].split("\n", 1) for block in FENCED.findall(page.read_text())]


def spans(page):
    """What stands between backticks."""
    return re.findall(r"`([^`]+)`", prose(page).replace("\n", " "))
