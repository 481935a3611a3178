"""The manual's links lead somewhere, and its commands and flags exist."""

import functools
import os
import re
import subprocess
import sys

import pytest
from built import IMPORT_PATH
from manual import ROOT, blocks, each_page, prose, spans

FLAG = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*(?![\w*])")
COMMAND = re.compile(r"(-m |(?<![\w.-]))opcheck ((?:[a-z]+ ){0,2})((?:(?!opcheck |&&|[|;#`]).)*)")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def code(page):
    """Each line of its blocks, and each span between backticks."""
    return "".join(text for _, text in blocks(page)).replace("\\\n", " ").splitlines() + spans(page)


@functools.cache
def help_of(*command):
    environment = {**os.environ, "PYTHONPATH": str(IMPORT_PATH)}
    done = subprocess.run([*command, "--help"], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def flags(program):
    """By command: () is the default one, and those of the Python package start with -m."""
    names = re.findall(r"^  ([a-z]+)  ", help_of(program), re.MULTILINE)
    assert "compare" in names
    helps = {(): help_of(program), **{(name,): help_of(program, name) for name in names}}
    for words in [("run",), ("capture",), ("onnx", "capture"), ("onnx", "convert")]:
        helps[("-m", *words)] = help_of(sys.executable, "-m", "opcheck", *words)
    return {command: set(FLAG.findall(text)) | {"--help"} for command, text in helps.items()}


@each_page
def test_links_resolve(page):
    broken = []
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        file = page.parent / path if path else page
        if not file.exists() or (anchor and anchor not in anchors(file)):
            broken.append(target)
    assert broken == []


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text()))
    assert {page.name for page in ROOT.glob("docs/*.md")} - linked == set()


@each_page
def test_the_files_that_it_names_exist(page):
    named = re.findall(
        r"(?<![\w/$.-])(?:src|bench|scripts|tests|schemas|\.ci)/[\w/.-]*\w", "\n".join(code(page))
    )
    assert [name for name in named if not list(ROOT.glob(f"{name}*"))] == []


@each_page
def test_commands_have_the_flags_that_it_gives_them(page, flags):
    unknown = []
    for line in code(page):
        if "msit llm opcheck" in line:
            continue
        for python, words, rest in COMMAND.findall(line):
            start = (*python.split(), *words.split())
            command = next((start[:n] for n in (3, 2, 1) if start[:n] in flags), None if start else ())
            # What follows a script's name is the script's own.
            runs_script = python or words.startswith("run ")
            given = FLAG.findall(re.split(r"(?:^| )\S+\.py ", rest)[0] if runs_script else rest)
            if command is None and given and rest.startswith("-"):
                unknown.append(f"the command of: {line}")
            unknown += [
                f"{flag} of: {line}" for flag in given if command in flags and flag not in flags[command]
            ]
    assert unknown == []


@each_page
def test_flags_that_stand_alone_exist(page, flags):
    known = set().union(*flags.values())
    for script in [*ROOT.glob("bench/**/*.py"), ROOT / "tests/conftest.py"]:
        known |= set(re.findall(r'"(--[a-z-]+)"', script.read_text()))
    # Another tool's flag is known by the command that the page shows it in.
    known |= {
        flag
        for line in code(page)
        if not line.startswith("-") and "opcheck " not in line
        for flag in FLAG.findall(line)
    }
    alone = {flag for line in code(page) if line.startswith("--") for flag in FLAG.findall(line)}
    assert alone - known == set()
