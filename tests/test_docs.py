"""The manual's links resolve, and its API reference matches the code."""

import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[1]
PAGES = sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")])
API_SECTIONS = dict(
    re.findall(
        r"^## `(\S+)`\n(.*?)(?=^## |\Z)", (REPOSITORY / "docs/api.md").read_text(), re.M | re.S
    )
)


def read_prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def format_signature(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def test_relative_links_resolve():
    broken_links = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken_links.append(f"{page.name}: {path}#{anchor}")
    assert broken_links == []


@pytest.mark.parametrize("package_name", API_SECTIONS)
def test_api_reference_lists_every_export_with_its_signature(package_name):
    package = import_module(package_name)
    for name in package.__all__:
        value = getattr(package, name)
        expected = name + format_signature(value) if inspect.isfunction(value) else name
        assert f"`{expected}`" in API_SECTIONS[package_name]
        assert value.__doc__, name
