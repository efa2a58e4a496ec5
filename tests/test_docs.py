"""The manual's examples run, its links resolve, and it lists every option."""

import re
import runpy
import subprocess
from pathlib import Path

import click
import pytest

from neurodr_cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def iter_option_flags(command):
    yield from (flag for item in command.params for flag in item.opts if flag.startswith("--"))
    if isinstance(command, click.Group):
        for item in command.commands.values():
            yield from iter_option_flags(item)


def test_every_option_is_documented():
    documented = set(re.findall(r"--[a-z][a-z-]*", (ROOT / "docs/commands.md").read_text()))
    assert documented - {"--help"} == set(iter_option_flags(main))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_linked_headings_exist(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", page.read_text()):
        text = (page.parent / (target or page.name)).read_text().lower()
        headings = re.findall(r"^#+ (.+)", text, re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in headings]


@pytest.mark.end_to_end
@pytest.mark.parametrize(
    "page", [p for p in PAGES if extract_code_blocks(p, "sh")], ids=lambda page: page.name
)
def test_shell_examples_run(page, checkout):
    subprocess.run(["bash", "-euc", "\n".join(extract_code_blocks(page, "sh"))], check=True)


@pytest.mark.end_to_end
@pytest.mark.parametrize(
    "page", [p for p in PAGES if extract_code_blocks(p, "python")], ids=lambda page: page.name
)
def test_python_examples_run(page, checkout):
    exec("\n".join(extract_code_blocks(page, "python")), {})


def test_api_reference_matches_docstrings(capsys):
    runpy.run_path(str(ROOT / "docs/api.py"), run_name="__main__")
    assert capsys.readouterr().out == (ROOT / "docs/api.md").read_text(), "run make docs"
