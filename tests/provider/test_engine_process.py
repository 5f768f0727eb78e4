"""The command is read from the nearest process above ours that is called `pulumi`."""

import os
import subprocess
import sys

import pytest

READ = (
    "from pulumi_spur_provider.engine.process import engine_command; c = engine_command(); print(c.verb, not c.doubt)"
)


@pytest.mark.parametrize(
    ("name", "flags", "read"),
    [("pulumi", ["--yes"], "up True"), ("pulumi", ["--exclude=x"], "up False"), ("other", ["--yes"], "None False")],
)
def test_the_command_of_a_real_process(tmp_path, name, flags, read):
    (tmp_path / name).symlink_to("/bin/sh")
    (tmp_path / "up").write_text('"$PYTHON" -c "$READ"; exit')  # what `sh up` runs
    environment = os.environ | {"PYTHON": sys.executable, "READ": READ}
    said = subprocess.check_output([tmp_path / name, "up", *flags], cwd=tmp_path, env=environment, text=True)
    assert said.strip() == read
