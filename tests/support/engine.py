"""A stack that the real Pulumi CLI runs."""

import json
import textwrap

from pulumi_spur_sandbox.project import Project

_HEAD = "import pulumi\nimport pulumi_spur as spur\n"
_TAIL = """
for _name, _value in list(globals().items()):
    if isinstance(_value, spur.ScopedK0sCluster | spur.NodePool):
        pulumi.export(_name, _value.members)
"""
_READS = {"Ping", "GetNodes", "GetJobs", "ListReservations", "ClusterStatus", "ClusterKubeconfig"}


class Engine(Project):
    def __init__(self, sandbox, root, stack="dev", project="platform"):
        directory = root / stack
        directory.mkdir()
        (directory / "Pulumi.yaml").write_text(f"name: {project}\nruntime: python\n")
        super().__init__(directory, root / "pulumi", sandbox.environment if sandbox else {}, stack)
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

    def exported(self):
        return json.loads(self.run("stack", "export").output)["deployment"]

    def urns(self):
        return {resource["urn"] for resource in self.exported().get("resources", [])}

    def urn(self, name):
        return next(urn for urn in self.urns() if urn.endswith(f"::{name}"))

    def _succeeds(self, *arguments):
        output = self.run(*arguments).output
        assert "Traceback" not in output, output
        assert "Warning:" not in output, output  # Python's own
        return output


def changes(sandbox):
    """The calls so far that could change Spur. An AddNodes that could not be decoded shows as an empty one."""
    return [
        (method, getattr(request, "nodes", ""))
        for method, request in sandbox.calls
        if method not in _READS and not (method == "ClusterAddNodes" and not request.nodes)
    ]


def wiped(sandbox):
    return {name for name, node in sandbox.nodes.items() if node.wipes}
