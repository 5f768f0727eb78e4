from pathlib import Path

import pytest
from click.testing import CliRunner

from pulumi_spur._cli import main
from pulumi_spur._cli.generate import save
from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.plan.syntax.diagnostics import read_line
from support import kube
from support.engine import changes
from support.hand_made import declared_by


def generate(site, *flags):
    return CliRunner().invoke(main, ["generate", *flags], env=site.environment, catch_exceptions=False)


def test_it_prints_only_a_program_and_no_secret_and_changes_nothing(stepped, tmp_path):
    site = stepped()
    refused = generate(site)
    assert (refused.exit_code, refused.stdout) == (1, "")
    program = tmp_path / "__main__.py"
    program.write_text("import pulumi\n")
    assert (generate(site, "-o", program).exit_code, program.read_text()) == (1, "import pulumi\n")

    site.operator.up("svc1,cpu[01-02]", "svc1")
    site.tick(10)
    kube.label(site, "cpu01", team="ml", host="cpu01")
    calls, path = changes(site), site.environment["KUBECONFIG"]
    result = generate(site, "--kubeconfig", path)
    assert declared_by(result.stdout) == (
        {"nodes": "cpu02,svc1", "control_plane_nodes": "svc1", "adopt": True, "kubeconfig": path},
        {"ml": {"nodes": "cpu01", "labels": {"team": "ml"}, "adopt": True}},
    )
    assert any('"host"' in line and read_line(line) for line in result.stderr.splitlines())
    assert (generate(site, "--kubeconfig", path, "-o", program).stdout, program.read_text()) == ("", result.stdout)
    assert (generate(site, "-o", program).exit_code, program.read_text()) == (1, result.stdout)

    with_text = generate(site, "--kubeconfig", Path(path).read_text())
    assert with_text.stdout == result.stdout.replace(f'"{path}"', 'pulumi.Config().require_secret("kubeconfig")')
    assert not any(word in with_text.stderr for word in Path(path).read_text().split() if len(word) > 20)
    assert changes(site) == calls


@pytest.mark.parametrize("name", ["ours.py", "link.py", ".", "missing/new.py"])
def test_a_program_of_ours_is_never_replaced_and_a_failure_leaves_nothing(tmp_path, name):
    ours = b"# \xff\nfrom pulumi_spur import NodePool\n"
    (tmp_path / "ours.py").write_bytes(ours)
    (tmp_path / "link.py").symlink_to("ours.py")
    with pytest.raises(SpurError):
        save("new", tmp_path / name)
    assert {each.name: each.read_bytes() for each in tmp_path.iterdir()} == {"ours.py": ours, "link.py": ours}
