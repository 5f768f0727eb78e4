"""Coverage-guided fuzzing of the hostlist and quantity parsers: `make fuzz`."""

import sys

import atheris

with atheris.instrument_imports():
    from pulumi_spur_provider.plan.syntax import hostlist, quantity

hostlist.MAX_NAMES = 5000  # the same paths, and many more runs


def check(data: bytes) -> None:
    text = data.decode(errors="replace")
    try:
        names = hostlist.expand(text)
    except hostlist.HostlistError:
        pass
    else:
        assert len(set(names)) == len(names)
        assert sorted(hostlist.expand(hostlist.fold(names))) == sorted(names)
    try:
        size = quantity.byte_count(text)
    except ValueError as error:
        assert str(error).startswith('"'), "only our own messages"  # noqa: PT017
    else:
        assert quantity.byte_count(quantity.show_memory(size)) == size


atheris.Setup(sys.argv, check)
atheris.Fuzz()
