"""Building and reading Pulumi's URNs."""


def of_child(parent: str, type_: str, name: str) -> str:
    """Return the URN that the engine gives a child of this parent."""
    stack, project, parent_type, _ = parent.split("::", 3)
    qualified = type_ if parent_type == "pulumi:pulumi:Stack" else f"{parent_type}${type_}"
    return "::".join((stack, project, qualified, name))


def type_of(urn: str) -> str:
    """Return a resource's own type, without those of its parents."""
    return urn.split("::", 3)[2].rpartition("$")[2]


def name_of(urn: str) -> str:
    return urn.split("::", 3)[3]
