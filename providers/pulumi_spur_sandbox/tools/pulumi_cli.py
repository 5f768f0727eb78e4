"""The Pulumi CLI and its Kubernetes plugin: as found, else as Pulumi distributes them, else built from source."""

import contextlib
import os
from pathlib import Path

import httpx2

from pulumi_spur_provider.errors import SpurError

from ..host.processes import Process
from . import cache, go
from .cache import Progress

PLUGIN = "pulumi-resource-kubernetes"

_VERSION = "3.277.0"
_HOST_VERSION = "3.79.0"  # the last tagged module that holds the Python host
_PLUGIN_VERSION = "4.25.0"  # as the pulumi-kubernetes of the `sandbox` extra
_PLUGIN_IN_HOME = Path("plugins", f"resource-kubernetes-v{_PLUGIN_VERSION}")

_HOST = "pulumi-language-python"
_HOST_SCRIPT = "pulumi-language-python-exec"
_DYNAMIC_PROVIDER = "pulumi-resource-pulumi-python"

_INSTALLER = "https://get.pulumi.com"
_DOWNLOAD_SECONDS = 900
_PKG, _SDK = "github.com/pulumi/pulumi/pkg/v3", "github.com/pulumi/pulumi/sdk/v3"
_PLUGIN_MODULES = {
    "github.com/pulumi/pulumi-kubernetes/provider/v4": "v4.0.0-20260115033456-f47bc2d6f199",
    "github.com/pulumi/pulumi-kubernetes/sdk/v4": "v4.24.0",
}
_PLUGIN_MAIN = f"""package main

import "github.com/pulumi/pulumi-kubernetes/provider/v4/pkg/provider"

func main() {{ provider.Serve("kubernetes", "{_PLUGIN_VERSION}", []byte("{{}}"), nil) }}
"""


def programs(progress: Progress) -> dict[str, Path]:
    """Find or install the CLI, and what it needs to run Python programs and dynamic providers."""

    def install(directory: Path) -> None:
        progress(f"Installing Pulumi {_VERSION} with its official installer")
        try:
            _run_installer(directory)
        except SpurError as error:
            progress(f"That did not work: {str(error).splitlines()[0]}")
            _build(directory / "bin", progress)

    if found := _with_language_host(cache.on_path("pulumi")):
        return found
    directory = cache.entry(f"pulumi-{_VERSION}", install, progress)
    if installed := _with_language_host(cache.on_path("pulumi", directory / "bin")):
        return installed
    raise SpurError(f"the Pulumi in {directory} is incomplete. Delete that directory, and run this again.")


def kubernetes_plugin(pulumi: Path, progress: Progress) -> Path:
    def install(home: Path) -> None:
        progress(f"Installing Pulumi's Kubernetes plugin {_PLUGIN_VERSION}")
        try:
            _download_plugin(pulumi, home)
        except SpurError:
            progress("It cannot be downloaded. Building it from its Go modules, which takes about 10 minutes, once")
            with go.module(_PLUGIN_MODULES, progress) as module:
                (module.directory / "main.go").write_text(_PLUGIN_MAIN)
                module.build(".", home / _PLUGIN_IN_HOME / PLUGIN)

    users_plugin = Path(os.environ.get("PULUMI_HOME") or "~/.pulumi").expanduser() / _PLUGIN_IN_HOME
    unfinished = users_plugin.with_name(f"{users_plugin.name}.partial").exists()  # Pulumi's own mark
    return (
        cache.on_path(PLUGIN)
        or cache.on_path(PLUGIN, pulumi.parent)
        or (None if unfinished else cache.on_path(PLUGIN, users_plugin))
        or cache.entry(f"pulumi-kubernetes-{_PLUGIN_VERSION}", install, progress) / _PLUGIN_IN_HOME / PLUGIN
    )


def install_plugin_in_home(home: Path, tools: Path) -> dict[str, str]:
    """Put the plugin in a PULUMI_HOME, as the CLI warns on every run that takes it from PATH. Returns the variables."""
    (home / _PLUGIN_IN_HOME).mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        (home / _PLUGIN_IN_HOME / PLUGIN).symlink_to(tools / PLUGIN)
    side_by_side = len({(tools / name).resolve().parent for name in ("pulumi", _HOST, _DYNAMIC_PROVIDER)}) == 1
    return {"PULUMI_HOME": str(home), "PULUMI_IGNORE_AMBIENT_PLUGINS": str(side_by_side).lower()}


def _with_language_host(pulumi: Path | None) -> dict[str, Path] | None:
    """None unless all are there. They lie beside the real CLI or on PATH; the host's script lies beside the host."""
    if not pulumi:
        return None
    host, provider = (cache.on_path(name, pulumi.parent) or cache.on_path(name) for name in (_HOST, _DYNAMIC_PROVIDER))
    if not (host and provider and (script := host.with_name(_HOST_SCRIPT)).exists()):
        return None
    return {"pulumi": pulumi, _HOST: host, _HOST_SCRIPT: script, _DYNAMIC_PROVIDER: provider}


def _run_installer(directory: Path) -> None:
    script = directory / "install.sh"
    try:
        script.write_bytes(httpx2.get(_INSTALLER, timeout=5, follow_redirects=True).raise_for_status().content)
    except httpx2.HTTPError as error:
        raise SpurError(f"cannot fetch {_INSTALLER}: {error}") from None
    flags = ["--version", _VERSION, "--install-root", str(directory), "--no-edit-path"]
    Process(["sh", script, *flags], directory / "install.log").finish(_DOWNLOAD_SECONDS)


def _download_plugin(pulumi: Path, home: Path) -> None:
    environment = os.environ | {"PULUMI_HOME": str(home), "PULUMI_SKIP_UPDATE_CHECK": "true"}
    command: list[str | Path] = [pulumi, "plugin", "install", "resource", "kubernetes", _PLUGIN_VERSION]
    Process(command, home / "install.log", environment).finish(_DOWNLOAD_SECONDS)


def _build(destination: Path, progress: Progress) -> None:
    progress("Building Pulumi from its Go modules, which takes about 5 minutes, once")
    with go.module({_PKG: f"v{_VERSION}", _SDK: f"v{_VERSION}"}, progress) as module:
        stamp = f"-X {_SDK}/go/common/version.Version=v{_VERSION}"
        module.build(f"{_PKG}/cmd/pulumi", destination / "pulumi", tags="osusergo,grpcnotrace", link_flags=stamp)
        module.copy_script(_SDK, f"python/dist/{_DYNAMIC_PROVIDER}", destination)
    progress("Building Pulumi's Python host")
    with go.module({_SDK: f"v{_HOST_VERSION}"}, progress) as module:
        module.build(f"{_SDK}/python/cmd/{_HOST}", destination / _HOST)
        module.copy_script(_SDK, f"python/cmd/{_HOST_SCRIPT}", destination)
