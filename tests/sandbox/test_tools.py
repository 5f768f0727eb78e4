"""The order in which tools are looked for. Every download and build is replaced, so nothing leaves the machine."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from pulumi_spur_provider.errors import SpurError
from pulumi_spur_sandbox import tools
from pulumi_spur_sandbox.tools import cache, conda, go, pulumi_cli

KUBERNETES = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"]
PULUMI = ["pulumi", "pulumi-language-python", "pulumi-language-python-exec", "pulumi-resource-pulumi-python"]
PLUGIN = "pulumi-resource-kubernetes"
PLUGIN_IN_HOME = "plugins/resource-kubernetes-v4.25.0"


def put(directory, *names, script=""):
    directory.mkdir(parents=True, exist_ok=True)
    for name in names:
        (directory / name).write_text(f"#!/bin/sh\n{script}\n")
        (directory / name).chmod(0o755)


class Sources:
    """Stands for everything that can be installed from, and notes what was tried."""

    def __init__(self):
        self.tried = []
        self.downloads_work = True

    def conda(self, specs, prefix):
        self.tried.append("conda")
        put(prefix / "bin", *KUBERNETES, "go")

    def installer(self, directory):
        self._download("installer", directory / "bin", *PULUMI)

    def plugin(self, pulumi, home):
        self._download("plugin install", home / PLUGIN_IN_HOME, PLUGIN)

    def build(self, package, output, **flags):
        self.tried.append(f"build {output.name}")
        put(output.parent, output.name)

    def copy_script(self, module, path, destination):
        put(destination, path.rpartition("/")[2])

    def _download(self, source, directory, *names):
        self.tried.append(source)
        if not self.downloads_work:
            raise SpurError("no network")
        put(directory, *names)


@pytest.fixture(autouse=True)
def sources(tmp_path, monkeypatch):
    for variable, name in {"PATH": "path", "PULUMI_SPUR_CACHE": "cache", "PULUMI_HOME": "home"}.items():
        monkeypatch.setenv(variable, str(tmp_path / name))
    sources = Sources()
    monkeypatch.setattr(conda, "install", sources.conda)
    monkeypatch.setattr(pulumi_cli, "_run_installer", sources.installer)
    monkeypatch.setattr(pulumi_cli, "_download_plugin", sources.plugin)
    monkeypatch.setattr(go.Module, "build", sources.build)
    monkeypatch.setattr(go.Module, "copy_script", sources.copy_script)
    return sources


def origins(directory, root):
    """For each tool, the directory under `root` that it really lies in."""
    return {
        name: (directory / name).resolve(strict=True).relative_to(root).parts[0]
        for name in [*KUBERNETES, *PULUMI, PLUGIN]
    }


def test_path_comes_first(tmp_path, sources):
    put(tmp_path / "path", *KUBERNETES, *PULUMI, PLUGIN)
    assert set(origins(tools.ensure_tools(), tmp_path).values()) == {"path"}
    assert sources.tried == []


def test_a_linked_pulumi_brings_what_lies_beside_it(tmp_path, sources):
    put(tmp_path / "cellar", *PULUMI)
    put(tmp_path / "home" / PLUGIN_IN_HOME, PLUGIN)
    put(tmp_path / "path", "kubectl")
    (tmp_path / "path/pulumi").symlink_to(tmp_path / "cellar/pulumi")
    expected = (
        dict.fromkeys(KUBERNETES, "cache") | dict.fromkeys(PULUMI, "cellar") | {"kubectl": "path", PLUGIN: "home"}
    )
    assert origins(tools.ensure_tools(), tmp_path) == expected
    assert sources.tried == ["conda"]


def test_a_host_that_is_only_on_path_is_still_looked_for_there(tmp_path):
    put(tmp_path / "cellar", "pulumi")
    put(tmp_path / "path", *PULUMI[1:])
    (tmp_path / "path/pulumi").symlink_to(tmp_path / "cellar/pulumi")
    assert tools.pulumi_environment(tmp_path / "run")["PULUMI_IGNORE_AMBIENT_PLUGINS"] == "false"


def test_what_is_missing_or_incomplete_is_downloaded_once(tmp_path, sources):
    put(tmp_path / "path", "pulumi")
    first, second = [], []
    directory = tools.ensure_tools(first.append)
    assert tools.ensure_tools(second.append) == directory
    assert set(origins(directory, tmp_path).values()) == {"cache"}
    assert (sources.tried, len(first), second) == (["conda", "installer", "plugin install"], 3, [])


@pytest.mark.parametrize(("go_version", "fetches_go"), [("1.27.0", []), ("1.26.5", ["conda"])])
def test_what_cannot_be_downloaded_is_built(go_version, fetches_go, tmp_path, sources):
    put(tmp_path / "path", *KUBERNETES)
    put(tmp_path / "path", "go", script=f"echo go version go{go_version} linux/amd64")
    sources.downloads_work = False
    assert origins(tools.ensure_tools(), tmp_path)[PLUGIN] == "cache"
    builds = ["build pulumi", "build pulumi-language-python", "plugin install", f"build {PLUGIN}"]
    assert sources.tried == ["installer", *fetches_go, *builds]


def test_kubernetes_alone_needs_no_pulumi(sources):
    assert (tools.ensure_kubernetes() / "etcd").exists()
    assert sources.tried == ["conda"]


def test_an_interrupted_install_starts_afresh():
    def interrupted(directory):
        put(directory, "half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.entry("tool", interrupted)
    directory = cache.entry("tool", lambda directory: put(directory, "whole"))
    assert [path.name for path in directory.glob("[a-z]*")] == ["whole"]


def test_parallel_runs_install_once():
    fills = []

    def fill(directory):
        fills.append(directory)
        time.sleep(0.1)
        put(directory, "tool")

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda _: (cache.entry("tool", fill) / "tool").exists(), range(4)))
    assert len(fills) == 1


def test_where_the_cache_is(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    monkeypatch.setenv("HOME", str(tmp_path))
    assert cache.root() == tmp_path / "cache"
    monkeypatch.delenv("PULUMI_SPUR_CACHE")
    assert cache.root() == tmp_path / "xdg/pulumi-spur"
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert cache.root() == tmp_path / ".cache/pulumi-spur"


def test_a_cache_that_cannot_be_written(tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(SpurError, match="PULUMI_SPUR_CACHE names another place"):
        tools.ensure_kubernetes()


def test_the_environment_is_isolated_and_finds_the_same_tools(tmp_path, monkeypatch):
    environment = tools.pulumi_environment(tmp_path / "run")
    directory = tools.ensure_tools()
    assert environment["PATH"].split(os.pathsep)[1] == str(directory)
    assert environment["PULUMI_BACKEND_URL"] == f"file://{tmp_path}/run/state"
    assert environment["PULUMI_HOME"] == f"{tmp_path}/run/home"
    assert (tmp_path / "run/home" / PLUGIN_IN_HOME / PLUGIN).samefile(directory / PLUGIN)
    assert environment["PULUMI_IGNORE_AMBIENT_PLUGINS"] == "true"
    monkeypatch.setenv("PATH", str(directory))
    assert tools.ensure_tools() == directory
