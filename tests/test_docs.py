"""The manual's code blocks. Python runs under mocks, the tutorial runs whole, and other commands are parsed."""

import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import click
import pulumi
import pytest

import pulumi_spur as spur
from pulumi_spur._cli import main
from pulumi_spur_sandbox.spur.fleet import load_fleet
from support.engine import LESS_GARBAGE_COLLECTION, warnings_in

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
SANDBOX = ROOT / "docs/reference/sandbox.md"
FIRST_CLUSTER = ROOT / "docs/how-to/first-cluster.md"


def blocks(page):
    """Each block's language, title and text."""
    return re.findall(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```', page.read_text(), re.MULTILINE | re.DOTALL)


def pages_with(language, but=()):
    pages = [page for page in PAGES if page not in but and any(block[0] == language for block in blocks(page))]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pages_with("python", but=(SANDBOX, FIRST_CLUSTER))
def test_python_blocks_are_planned_without_an_error(page):
    names = {}

    programs = []  # a block that declares a cluster begins one
    for text in [text for language, _, text in blocks(page) if language == "python" and "set_mocks" not in text]:
        if "spur.ScopedK0sCluster" in text:
            programs.append("")
        elif not programs:  # the page adds to the first cluster's program
            programs.append(next(first for language, _, first in blocks(FIRST_CLUSTER) if language == "python"))
        programs[-1] += text
    pulumi.runtime.set_mocks(mocks := spur.testing.Mocks())
    for program in programs:
        pulumi.runtime.test(lambda program=program: exec(program, names))()
    if "reference" not in page.parts:  # which also shows programs that are warned of
        assert mocks.warnings == []
    for text in [text for _, _, text in blocks(page) if "set_mocks" in text]:
        exec(text, names)
        next(test for name, test in names.items() if name.startswith("test_"))()
    assert any(isinstance(value, spur.NodePool) or name.startswith("test_") for name, value in names.items())


@pytest.fixture
def shortcuts(pythons):
    """The variables for quicker engine runs. The demo's test goes without them."""
    return {"PULUMI_PYTHON_CMD": pythons["warm"]} | LESS_GARBAGE_COLLECTION


def test_the_fleet_file_and_the_fixtures_work_as_shown(spur_sandbox, spur_project, shortcuts, tmp_path, monkeypatch):
    fleet, harsh = [text for language, _, text in blocks(SANDBOX) if language == "yaml"]
    (test,) = [text for language, _, text in blocks(SANDBOX) if language == "python"]
    (tmp_path / "harsh.yaml").write_text(harsh)
    assert load_fleet(tmp_path / "harsh.yaml").machines()["gpu02"].node_name("gpu02") == "gpu02.example.org"
    (tmp_path / "fleet.yaml").write_text(fleet)
    assert load_fleet(tmp_path / "fleet.yaml").machines()["gpu04"].gpus == 8
    monkeypatch.chdir(ROOT)
    spur_sandbox.environment |= shortcuts
    exec(test, names := {})
    names["test_a_busy_node_is_passed_over"](spur_sandbox, spur_project)


@pages_with("sh")
def test_commands_exist_and_take_their_options(page):
    for text in [text for language, _, text in blocks(page) if language == "sh"]:
        assert subprocess.run(["bash", "-n"], input=text, text=True).returncode == 0
        for name, options in re.findall(r"pulumi-spur (\w+)([^|>#\n]*)", text):
            command, words = main.commands[name], shlex.split(options)
            if isinstance(command, click.Group) and words and not words[0].startswith("-"):
                command = command.commands[words[0]]
            known = {option for parameter in command.params for option in parameter.opts + parameter.secondary_opts}
            assert {word for word in words if word.startswith("-")} <= known, name
        for target in re.findall(r"^make (\w+)", text, re.MULTILINE):
            assert f"\n{target}:" in (ROOT / "Makefile").read_text()


def test_the_reference_is_what_the_docstrings_say_and_has_every_public_name():
    from scripts.write_reference import PAGE, PUBLIC, reference

    assert PAGE.read_text() == reference(), "run `make reference`"
    assert set(spur.__all__) <= set(PUBLIC)


def test_the_tutorial_works_to_its_end(shortcuts, tmp_path):
    (_, _, start), *steps = blocks(ROOT / "docs/start/tutorial.md")
    (tmp_path / ".venv").symlink_to(sys.prefix)
    script, promised = "set -eo pipefail\n", []
    for language, title, text in steps:
        if language == "text":
            promised += text.splitlines()
        elif language == "python":
            script += f"printf %s {shlex.quote(text)} > {title}\n"
        else:
            script += f"if (\n{text}); then exit 1; fi\n" if title == "this fails" else text

    with subprocess.Popen(shlex.split(start), cwd=tmp_path, stdout=subprocess.PIPE, text=True) as sandbox:
        try:
            assert sandbox.stdout.readline().startswith("export ")
            variables = tmp_path / "sandbox.env"
            python = shlex.split(re.search("export PULUMI_PYTHON_CMD=(.*)", variables.read_text())[1])[0]
            assert Path(python).parent.samefile(Path(sys.executable).parent)
            # A Python is forked only if it has the settings of the one that is warm.
            settings = {name: value for name, value in os.environ.items() if name.startswith("PYTHON")}
            with variables.open("a") as file:
                file.writelines(
                    f"export {name}={shlex.quote(value)}\n" for name, value in (settings | shortcuts).items()
                )
            shell = {name: value for name, value in os.environ.items() if name in ("PATH", "HOME", "USER")}
            done = subprocess.run(["bash", "-c", script], cwd=tmp_path, env=shell, capture_output=True, text=True)
        finally:
            sandbox.send_signal(signal.SIGINT)
    assert done.returncode == 0, done.stdout + done.stderr
    first_preview = done.stdout.partition("Previewing update")[2].partition("Resources:")[0]
    assert first_preview
    assert warnings_in(first_preview) == []
    for line in promised:
        assert line in done.stdout + done.stderr
