"""What a plan said, as codes and nodes. Tests assert on these, so that a message can be reworded."""

from collections import defaultdict

from pulumi_spur_provider.plan.syntax.hostlist import fold


def by_code(diagnostics):
    """Return each code with its nodes as a hostlist, such as `{"node-leaving": "gpu[01-02]"}`."""
    nodes = defaultdict(set)
    for each in diagnostics:
        nodes[each.code] |= each.nodes
    return {code: fold(names) for code, names in nodes.items()}


class Said:
    """The `errors`, `warnings` and `notes` of a `report`, each as `by_code` gives them."""

    @property
    def errors(self):
        return by_code(self.report.errors)

    @property
    def warnings(self):
        return by_code(self.report.warnings)

    @property
    def notes(self):
        return by_code(self.report.notes)
