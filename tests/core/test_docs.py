"""The manual's Python examples and the docstrings' examples run, and its links lead somewhere."""

import doctest
import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest
import torch

from docs import write_api

ROOT = Path(__file__).parent.parent.parent
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
EXAMPLES = {
    name: blocks
    for name, page in PAGES.items()
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE))
}
MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for package in ("pcanet_torch", "hmlc")
    for path in sorted((ROOT / package).rglob("*.py"))
    if ">>> " in path.read_text("utf-8")
]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    torch.manual_seed(0)


@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_of_a_page_run(page):
    names = {"__name__": "__main__"}
    for number, block in enumerate(EXAMPLES[page], 1):
        exec(compile(block, f"{page}, example {number}", "exec"), names)


@pytest.mark.parametrize("module", MODULES)
def test_docstring_examples(module):
    results = doctest.testmod(import_module(module), extraglobs={"torch": torch})
    assert results.attempted and not results.failed


def test_the_api_page_is_that_of_the_docstrings():
    assert PAGES["api.md"].read_text("utf-8") == write_api.page(), "run python docs/write_api.py"


def test_public_docstrings_name_every_parameter():
    missing = {}
    for name, value in write_api.public_objects().items():
        words = set(re.findall(r"\w+", inspect.getdoc(value) or ""))
        if (unnamed := {parameter.name for parameter in write_api.parameters(value)} - words) or not words:
            missing[name] = unnamed
    assert missing == {}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", PAGES[page].read_text("utf-8"))
    assert [target for target in targets if not (PAGES[page].parent / target).exists()] == []
