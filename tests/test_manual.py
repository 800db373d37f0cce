"""The README and docs/ name only what is there, and leave out no page, command or method."""

import re
from functools import cache

import pytest
import typer

from capabilities.catalog import build_registry
from jmapd.cli.main import COMMANDS, _app
from tests.harness.process import CHECKOUT

README = CHECKOUT / "README.md"
DOCS = CHECKOUT / "docs"
PAGES = [README, *sorted(DOCS.glob("*.md"))]
FENCED = re.compile(r"^ *```.*?^ *```", re.S | re.M)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return FENCED.sub("", page.read_text())


def links(page):
    return [to for to in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in to]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def command_lines(page):
    """What follows `jmapd` in a block of code, or in code within a line."""
    blocks = "\n".join(FENCED.findall(page.read_text())).replace("\\\n", " ")
    shown = re.findall(r"(?:^|[$|]|=\S+) *\bjmapd ([a-z][^#|\n]*)", blocks, re.M)
    return shown + re.findall(r"`jmapd\s+([a-z][^`]*)`", prose(page))


@cache
def parser_of(name):
    return typer.main.get_command(_app(name))


@each_page
def test_every_link_leads_somewhere(page):
    broken = []
    for link in links(page):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


@each_page
def test_every_command_and_option_that_is_shown_exists(page):
    for line in command_lines(page):
        words = line.split()
        command = parser_of(words[0])
        while hasattr(command, "commands") and words and re.fullmatch(r"[a-z-]+", words[0]):
            assert words[0] in command.commands, line
            command = command.commands[words.pop(0)]
        known = {name for each in command.params for name in (*each.opts, *each.secondary_opts)}
        assert set(re.findall(r"(?<![\w-])--[a-z0-9-]+", line)) <= known | {"--help"}, line


def test_the_readme_lists_every_page():
    listed = {CHECKOUT / link.partition("#")[0] for link in links(README)}
    assert set(PAGES) - listed == {README}


def test_every_command_is_listed():
    assert set(COMMANDS) <= set(re.findall(r"`([a-z]+)[ `]", prose(DOCS / "operating.md")))


def test_the_table_of_methods_is_that_of_the_server():
    table = prose(DOCS / "jmap.md").partition("|---|\n")[2].partition("\n\n")[0]
    listed, uri = {}, None
    for row in table.splitlines():
        capability, types, verbs = row.split("|")[1:4]
        if capability.strip():
            uri = next(iter(re.findall(r"`(.+?)`", capability)), None)
        for name in re.findall(r"`(.+?)`", types):
            listed |= {f"{name}/{verb.strip()}": uri for verb in verbs.split(",")}
    assert listed == {name: each.uri for name, each in build_registry().methods.items()}
