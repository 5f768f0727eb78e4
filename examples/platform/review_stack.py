"""Preview a pull request with no credentials, on a copy of the stack that has no secrets.

python review_stack.py export > stack.json    # where the stack's credentials are
python review_stack.py preview < stack.json   # anywhere: prints `pulumi preview --json`
"""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import yaml

PLACEHOLDER = "[secret]"
SECRET = {"4dabf18193072939515e22adb298388d": "1b47061264138c4ac30d75fd1eb44270"}  # how Pulumi's state marks one

MAIN = """
import runpy
import pulumi

pulumi.runtime.settings.SETTINGS.organization = {organization!r}
runpy.run_path({program!r}, run_name="__main__")
"""


def pulumi(*arguments, stdin=""):
    command = ["pulumi", "--non-interactive", *arguments]
    done = subprocess.run(command, input=stdin, stdout=subprocess.PIPE, encoding="utf-8")
    if done.returncode:
        sys.exit(f"`pulumi {' '.join(arguments)}` failed.")
    return done.stdout


def export():
    """Not even ciphertext or a passphrase's salt is copied, as either would let a reader guess offline."""

    def without_secret(value):
        return SECRET | {"plaintext": json.dumps(PLACEHOLDER)} if SECRET.items() <= value.items() else value

    state = json.loads(pulumi("stack", "export"), object_hook=without_secret)
    state["deployment"].pop("secrets_providers", None)
    name = pulumi("stack", "--show-name", "--fully-qualify-stack-names").strip()
    json.dump({"name": name, "state": state}, sys.stdout)


def preview():
    copy = json.load(sys.stdin)
    organization, _, stack = copy["name"].split("/")
    os.environ.pop("PULUMI_STACK", None)
    with tempfile.TemporaryDirectory() as backend, project_for_review(organization, stack):
        os.environ.update(PULUMI_BACKEND_URL=Path(backend).as_uri(), PULUMI_CONFIG_PASSPHRASE=secrets.token_hex())
        pulumi("stack", "init", "--no-select", stack)
        empty = json.loads(pulumi("stack", "export", "--stack", stack))
        copy["state"]["deployment"]["secrets_providers"] = empty["deployment"]["secrets_providers"]
        pulumi("stack", "import", "--stack", stack, stdin=json.dumps(copy["state"]))
        return subprocess.run(["pulumi", "--non-interactive", "preview", "--json", "--stack", stack]).returncode


@contextmanager
def project_for_review(organization, stack):
    """A local backend calls every organization "organization", and limits and takeovers name stacks by theirs."""
    project_file, config_file = Path("Pulumi.yaml"), Path(f"Pulumi.{stack}.yaml")
    program = Path(yaml.safe_load(project_file.read_bytes()).get("main", "."))
    main = (program if program.is_dir() else program.parent) / "_review_main.py"

    # As YAML nodes, which keep each value as it was typed.
    project = [(key, value) for key, value in entries(project_file) if key.value not in ("main", "backend")]
    project.append((text("main"), text(main.as_posix())))
    config = [(key, without_secrets(value)) for key, value in entries(config_file) if key.value == "config"]
    edits = {
        main: MAIN.format(organization=organization, program=str(program.absolute())),
        project_file: yaml.serialize(yaml.MappingNode("tag:yaml.org,2002:map", project)),
        config_file: yaml.serialize(yaml.MappingNode("tag:yaml.org,2002:map", config)),
    }
    originals = {path: path.read_bytes() for path in edits if path.exists()}
    try:
        for path, content in edits.items():
            path.write_text(content, encoding="utf-8")
        yield
    finally:
        for path in edits:
            if path in originals:
                path.write_bytes(originals[path])
            else:
                path.unlink(missing_ok=True)


def entries(path):
    document = yaml.compose(path.read_bytes()) if path.exists() else None
    return document.value if document else []


def text(value):
    return yaml.ScalarNode("tag:yaml.org,2002:str", value)


def without_secrets(node):
    if isinstance(node, yaml.MappingNode):
        if [key.value for key, _ in node.value] == ["secure"]:
            return text(PLACEHOLDER)
        node.value = [(key, without_secrets(value)) for key, value in node.value]
    elif isinstance(node, yaml.SequenceNode):
        node.value = [without_secrets(value) for value in node.value]
    return node


if __name__ == "__main__":
    command = {"export": export, "preview": preview}.get(" ".join(sys.argv[1:]))
    sys.exit(command() if command else __doc__)
