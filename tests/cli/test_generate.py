from pathlib import Path

from click.testing import CliRunner

from pulumi_spur._cli import main
from support import kube
from support.engine import changes
from support.hand_made import declared_by


def generate(site, *flags):
    return CliRunner().invoke(main, ["generate", *flags], env=site.environment, catch_exceptions=False)


def test_it_prints_only_a_program_and_no_secret_and_changes_nothing(stepped):
    site = stepped()
    refused = generate(site)
    assert (refused.exit_code, refused.stdout) == (1, "")

    site.operator.up("svc1,cpu[01-02]", "svc1")
    site.tick(10)
    kube.label(site, "cpu01", team="ml", host="cpu01")
    calls, path = changes(site), site.environment["KUBECONFIG"]
    result = generate(site, "--kubeconfig", path)
    assert declared_by(result.stdout) == (
        {"nodes": "cpu02,svc1", "control_plane_nodes": "svc1", "adopt": True, "kubeconfig": path},
        {"ml": {"nodes": "cpu01", "labels": {"team": "ml"}, "adopt": True}},
    )
    assert '"host"' in result.stderr

    with_text = generate(site, "--kubeconfig", Path(path).read_text())
    assert with_text.stdout == result.stdout.replace(f'"{path}"', 'pulumi.Config().require_secret("kubeconfig")')
    assert not any(word in with_text.stderr for word in Path(path).read_text().split() if len(word) > 20)
    assert changes(site) == calls
