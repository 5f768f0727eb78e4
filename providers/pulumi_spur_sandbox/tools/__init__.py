"""Finding or installing the programs that the sandbox and its Pulumi projects need."""

import os
import sys
from pathlib import Path

from . import cache, conda, pulumi_cli
from .cache import Progress

__all__ = ["ensure_kubernetes", "ensure_tools", "pulumi_environment"]

_KUBERNETES_VERSION = "1.34"
_KUBERNETES_PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")


def _to_stderr(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def ensure_tools(progress: Progress = _to_stderr) -> Path:
    """One directory that holds Pulumi, its Python host, its Kubernetes plugin, and Kubernetes."""
    programs = _kubernetes(progress) | pulumi_cli.programs(progress)
    return cache.gather(programs | {pulumi_cli.PLUGIN: pulumi_cli.kubernetes_plugin(programs["pulumi"], progress)})


def ensure_kubernetes(progress: Progress = _to_stderr) -> Path:
    """One directory that holds etcd, the Kubernetes control plane and kubectl."""
    return cache.gather(_kubernetes(progress))


def pulumi_environment(directory: Path) -> dict[str, str]:
    """Variables to lay over `os.environ`, so that the CLI keeps all its state in `directory` and stays offline."""
    state, home = directory.absolute() / "state", directory.absolute() / "home"
    for path in (state, home):
        path.mkdir(parents=True, exist_ok=True)
    tools = ensure_tools()
    return pulumi_cli.install_plugin_in_home(home, tools) | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), str(tools), *os.get_exec_path()]),
        "PULUMI_PYTHON_CMD": sys.executable,
        "PULUMI_BACKEND_URL": f"file://{state}",
        "PULUMI_CONFIG_PASSPHRASE": "sandbox",
        "PULUMI_SKIP_UPDATE_CHECK": "true",
        "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
        "PULUMI_DISABLE_REGISTRY_RESOLVE": "true",
    }


def _kubernetes(progress: Progress) -> dict[str, Path]:
    def install(directory: Path) -> None:
        progress(f"Installing Kubernetes {_KUBERNETES_VERSION} and etcd from conda-forge")
        parts = [f"kubernetes-{part} {_KUBERNETES_VERSION}.*" for part in ("server", "client")]
        conda.install([*parts, "etcd >=3.4.16"], directory)

    return {
        name: cache.on_path(name) or cache.entry(f"kubernetes-{_KUBERNETES_VERSION}", install, progress) / "bin" / name
        for name in _KUBERNETES_PROGRAMS
    }
