"""What is imported, and when. A round with nothing to do would spend a fifth of its time on Pulumi's SDK."""

import subprocess
import sys


def printed_by(script):
    return subprocess.check_output([sys.executable, "-c", script], text=True).split()


def test_reconcile_starts_without_pulumis_sdk():
    script = "import sys, pulumi_spur._cli, pulumi_spur._reconcile.rounds; print(*sys.modules)"
    assert not {"pulumi", "grpc", "prometheus_client"}.intersection(printed_by(script))


def test_every_public_name_is_there_for_who_has_not_imported_pulumi():
    script = "import pulumi_spur as spur; print(*(getattr(spur, name).__name__ for name in spur.__all__), *dir(spur))"
    public = printed_by("import pulumi, pulumi_spur; print(*pulumi_spur.__all__)")
    printed = printed_by(script)
    assert [name.rpartition(".")[2] for name in printed[: len(public)]] == public
    assert set(public) <= set(printed[len(public) :])
