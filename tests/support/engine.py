"""A stack that the real Pulumi CLI runs."""

import json
import textwrap
from contextlib import contextmanager

import yaml

from pulumi_spur_provider.plan.syntax.diagnostics import read_line
from pulumi_spur_sandbox.project import Project

from . import loopback

_HEAD = "import pulumi\nimport pulumi_spur as spur\n"
_TAIL = """
for _name, _value in list(globals().items()):
    if isinstance(_value, spur.ScopedK0sCluster | spur.NodePool):
        pulumi.export(_name, _value.members)
"""
LESS_GARBAGE_COLLECTION = {"GOGC": "800"}  # for the CLI and its plugins, which live for seconds
_READS = {"Ping", "GetNodes", "GetJobs", "ListReservations", "ClusterStatus", "ClusterKubeconfig"}
_EMPTY_STACKS = {}  # the files of each, by project, stack and secrets provider


@contextmanager
def key_service():
    """Yield the variables for a stand-in of Vault's transit API, which hands back each stack's key as it got it.

    Pulumi encrypts secrets with that key as usual. Deriving one from a passphrase takes it 0.25 s in every command.
    """

    def answer(request):
        (key,) = json.loads(request.body).values()
        return 200, json.dumps({"data": {"ciphertext": key, "plaintext": key}}), {}

    with loopback.answering(answer) as server:
        yield {"VAULT_SERVER_URL": f"http://{server.address}", "VAULT_SERVER_TOKEN": "none"}


class QuickProject(Project):
    """Spares the CLI, which takes 0.2 s to start, what can be done with the files of its backend."""

    def _select_stack(self, stack):
        """Create the stack with the CLI, or with copies of the files that it made for an earlier test."""
        self._project = yaml.safe_load((self.directory / "Pulumi.yaml").read_text())["name"]
        secrets = "hashivault://test" if "VAULT_SERVER_URL" in self.environment else "passphrase"
        config = self.directory / f"Pulumi.{stack}.yaml"
        files = [config, self._state / "state/.pulumi/meta.yaml", self._checkpoint(stack)]
        assert not config.exists()
        assert not self._checkpoint(stack).exists()
        if (key := (self._project, stack, secrets)) in _EMPTY_STACKS:
            self._checkpoint(stack).parent.mkdir(parents=True, exist_ok=True)
            for file, content in zip(files, _EMPTY_STACKS[key], strict=True):
                file.write_bytes(content)
        else:
            self.run("stack", "select", "--create", stack, "--secrets-provider", secrets)
            _EMPTY_STACKS[key] = [file.read_bytes() for file in files]

    def _checkpoint(self, stack):
        return self._state / f"state/.pulumi/stacks/{self._project}/{stack}.json"

    def exported(self):
        """Return the deployment, as `pulumi stack export` does."""
        return json.loads(self._checkpoint(self.environment["PULUMI_STACK"]).read_text())["checkpoint"]["latest"]

    def outputs(self):
        """Return the stack's outputs. Only those with a secret need the CLI."""
        (root,) = (each for each in self.exported()["resources"] if each["type"] == "pulumi:pulumi:Stack")
        outputs = root.get("outputs", {})
        return super().outputs() if '"ciphertext"' in json.dumps(outputs) else outputs


class Engine(QuickProject):
    def __init__(self, sandbox, root, stack="dev", project="platform", environment=None):
        directory = root / stack
        directory.mkdir()
        (directory / "Pulumi.yaml").write_text(f"name: {project}\nruntime: python\n")
        environment = LESS_GARBAGE_COLLECTION | (sandbox.environment if sandbox else {}) | (environment or {})
        super().__init__(directory, root / "pulumi", environment, stack)
        self.environment.pop("KUBECONFIG", None)

    def program(self, *parts):
        """Each cluster's and pool's `members` is exported under the name of its variable."""
        (self.directory / "__main__.py").write_text(_HEAD + "\n".join(map(textwrap.dedent, parts)) + _TAIL)
        return self

    def preview(self, *flags):
        return self._succeeds("preview", *flags)

    def up(self, *flags):
        return self._succeeds("up", "--yes", "--skip-preview", *flags)

    def destroy(self, *flags):
        return self._succeeds("destroy", "--yes", "--skip-preview", *flags)

    def settled(self):
        return self.preview("--expect-no-changes")

    def fails(self, command, *flags):
        result = self.run(command, *([] if command == "preview" else ["--yes", "--skip-preview"]), *flags, check=False)
        assert result.code, result.output
        assert "Traceback" not in result.output, result.output
        return result.output

    def start_up(self):
        return self.start("up", "--yes", "--skip-preview")

    def kill(self, process):
        """As a CI runner that dies does. The lock that it leaves is all that is cleared."""
        process.kill()
        self.run("cancel", "--yes")

    def steps(self, *flags):
        """The preview's operation for each resource that changes, by name."""
        steps = json.loads(self.preview("--json", *flags))["steps"]
        return {step["urn"].rpartition("::")[2]: step["op"] for step in steps if step["op"] != "same"}

    def states(self, name):
        return {node: member["state"] for node, member in self.outputs()[name].items()}

    def urns(self):
        return {resource["urn"] for resource in self.exported().get("resources", [])}

    def urn(self, name):
        return next(urn for urn in self.urns() if urn.endswith(f"::{name}"))

    def _succeeds(self, *arguments):
        output = self.run(*arguments).output
        assert "Traceback" not in output, output
        assert "Warning:" not in output, output  # Python's own
        return output


def said(output, code):
    """Return the lines of the engine's output that report this code. It is empty if there are none."""
    return "\n".join(line for line in output.splitlines() if f"[{code}]" in line)


def warnings_in(output):
    """Return the lines of the engine's output that are warnings, whoever wrote them."""
    return [line.strip() for line in output.splitlines() if "warning:" in line]


def warned_of(output):
    """Return the codes of our warnings. In an update, pulumi-kubernetes has its own while it waits for pods."""
    return {found[0] for found in map(read_line, warnings_in(output)) if found}


def changes(sandbox):
    """The calls so far that could change Spur. An AddNodes that could not be decoded shows as an empty one."""
    return [
        (method, getattr(request, "nodes", ""))
        for method, request in sandbox.calls
        if method not in _READS and not (method == "ClusterAddNodes" and not request.nodes)
    ]


def wiped(sandbox):
    return {name for name, node in sandbox.nodes.items() if node.wipes}
