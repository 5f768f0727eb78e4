"""Reading Prometheus' text format and systemd's units, and running promtool."""

import re
import shlex
import subprocess
import tempfile
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from pulumi_spur_sandbox.tools import cache


class Metrics:
    def __init__(self, text):
        self.text = text.decode() if isinstance(text, bytes) else text
        self.samples = [each for family in text_string_to_metric_families(self.text) for each in family.samples]
        self.series = {(each.name, *sorted(each.labels.items())) for each in self.samples}
        assert len(self.series) == len(self.samples), "a series is there twice"

    def of(self, name, **labels):
        """Return the samples of `pulumi_spur_<name>` that have these labels."""
        named = [each for each in self.samples if each.name == f"pulumi_spur_{name}"]
        return [each for each in named if labels.items() <= each.labels.items()]

    def value(self, name, **labels):
        """Return the value of the one such series, or None if there is none."""
        found = self.of(name, **labels)
        assert len(found) <= 1, found
        return found[0].value if found else None

    @property
    def result(self):
        (result,) = (each.labels["result"] for each in self.of("reconcile_last_round_result") if each.value)
        return result

    @property
    def last_success(self):
        return self.value("reconcile_last_success_timestamp_seconds")


def exec_start(unit, instance="", **variables):
    """Return a unit's command, with the instance's name and these variables filled in as systemd would."""
    (line,) = re.findall("^ExecStart=(.*)", unit.read_text().replace("\\\n", " "), re.MULTILINE)
    words = shlex.split(line.replace("%i", instance))
    return [re.sub(r"\$\$|\$\{(\w+)\}", lambda found: variables[found[1]] if found[1] else "$", word) for word in words]


def promtool(*arguments, text=None):
    """Run promtool, which must find no fault."""
    tool = cache.on_path("promtool") or cache.entry("promtool", _unpack_from_debian, print) / "usr/bin/promtool"
    done = subprocess.run([tool, *arguments], input=text, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout + done.stderr


def _unpack_from_debian(directory):
    """Unpack promtool, which conda-forge's prometheus lacks. This needs no root, and installs nothing."""
    assert cache.on_path("apt-get"), "put promtool on PATH"
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "lists/partial").mkdir(parents=True)
        apt = ["apt-get", "-qq", "-o", f"Dir::State::Lists={scratch}/lists", "-o", f"Dir::Cache={scratch}"]
        subprocess.run([*apt, "update"], check=True)
        if subprocess.run([*apt, "download", "promtool"], cwd=scratch).returncode:  # Debian 12 has no such package
            subprocess.run([*apt, "download", "prometheus"], cwd=scratch, check=True)
        subprocess.run(["dpkg-deb", "--extract", *Path(scratch).glob("*.deb"), directory], check=True)
    assert (directory / "usr/bin/promtool").exists(), "put promtool on PATH"
