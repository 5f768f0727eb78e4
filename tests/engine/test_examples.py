"""Each example, run as its users would. The quickstart is in test_lifecycle.py."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from pulumi_spur_sandbox.project import Project
from pulumi_spur_sandbox.spur.fleet import load_fleet
from pulumi_spur_sandbox.tools import cache, conda
from support import kube
from support.engine import wiped

EXAMPLES = Path(__file__).parents[2] / "examples"
WORKFLOW = EXAMPLES / "platform/.github/workflows/pulumi.yml"
UP = ("up", "--yes", "--skip-preview")


def example(name, site, tmp_path):
    return Project(Path(shutil.copytree(EXAMPLES / name, tmp_path / name)), tmp_path / "pulumi", site.environment)


def run_step(project, name):
    """A step of the example's workflow, as GitHub runs one."""
    jobs = yaml.safe_load(WORKFLOW.read_text())["jobs"].values()
    step = next(step for job in jobs for step in job["steps"] if step.get("name") == name)
    environment = project.environment | step.get("env", {}) | {"GITHUB_STEP_SUMMARY": "summary.md"}
    done = subprocess.run(
        ["bash", "-ec", step["run"]], cwd=project.directory, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_platform_repo_is_reviewed_offline_and_applied_as_planned(running, tmp_path):
    site = running()
    site.operator.submit("gpu05")
    project = example("platform", site, tmp_path)
    project.run(*UP)
    kube.pod(site, "web", "cpu01", {"app": "web"})
    run_step(project, "Snapshot")
    snapshot = (project.directory / "snapshot.json").read_text()
    assert site.environment["SPUR_AUTH_TOKEN"] not in snapshot
    assert "key-data" not in snapshot

    project.run("config", "set", "trainingNodes", "3")
    live = project.run("preview", "--json").output
    site.calls.clear()
    site.kubernetes.stop_api()
    run_step(project, "Review")
    project.environment["SPUR_SNAPSHOT"] = "snapshot.json"
    offline = project.run("preview", "--json").output
    assert "planned from the snapshot snapshot.json, which is" in offline
    assert "serves previews only" in project.run(*UP, check=False).output
    del project.environment["SPUR_SNAPSHOT"]
    assert site.calls == []
    site.kubernetes.start_api()

    def plans(preview):
        return {
            step["urn"]: step["newState"].get("inputs")
            for step in json.loads(preview)["steps"]
            if "spur:" in step["urn"]
        }

    assert plans(offline) == plans(live) != {}
    assert "gpu04" in (project.directory / "review.md").read_text()
    run_step(project, "Plan")
    run_step(project, "Apply")
    assert wiped(site) == {"gpu04"}


def test_the_workflow_passes_actionlint():
    tool = (
        cache.on_path("actionlint")
        or cache.entry("actionlint", lambda to: conda.install(["actionlint"], to), print) / "bin/actionlint"
    )
    done = subprocess.run([tool, WORKFLOW], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_a_hand_made_cluster_is_adopted_and_teams_build_on_it(running, tmp_path, control_plane, eventually):
    site = running(dict(load_fleet()) | {"k0s": {"device_plugin": False}}, kubernetes=control_plane)
    site.operator.up("svc[1-4],gpu[01-02]", "svc2")
    eventually(
        lambda: all(node.component_state == "active" for node in site.operator.status().nodes) and site.operator.roles()
    )
    adopt = example("adopt", site, tmp_path)
    adopt.run(*UP)
    assert adopt.outputs() == {"control_plane": ["svc2"], "training": "gpu[01-02]"}
    api = control_plane.api

    example("team", site, tmp_path).run(*UP)
    assert sorted(pod["spec"]["nodeName"] for pod in api.list(kube.PODS)) == ["cpu01", "cpu02", "cpu03"]

    example("component", site, tmp_path).run(*UP)
    servers = api.list(kube.PODS, labelSelector="app=chat")
    assert {pod["spec"]["nodeName"] for pod in servers} == {"gpu03", "gpu04"}

    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {
        "group": "valkey.io",
        "scope": "Namespaced",
        "names": {"kind": "ValkeyCluster", "plural": "valkeyclusters"},
        "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
    }
    definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    api.create(definitions, {"metadata": {"name": "valkeyclusters.valkey.io"}, "spec": definition})
    example("valkey", site, tmp_path).run(*UP)
    assert api.get("/apis/valkey.io/v1alpha1/namespaces/default/valkeyclusters/cache")["spec"]["scheduling"] == {
        "nodeSelector": {"pulumi-spur/pool": "stores"},
        "tolerations": [{"key": "stores", "operator": "Exists", "effect": "NoSchedule"}],
        "zone": {"pinning": {"zones": ["a", "b", "c"]}},
    }
    assert wiped(site) == set()


def test_the_components_unit_tests_pass_with_no_engine():
    command = [sys.executable, "-m", "pytest", "-c", os.devnull, "-p", "no:cacheprovider", "--rootdir=.", "."]
    done = subprocess.run(command, cwd=EXAMPLES / "component", capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout


def test_a_type_checker_passes_the_examples_and_catches_a_misspelt_input(tmp_path):
    for example in EXAMPLES.glob("*/__main__.py"):
        shutil.copy(example, tmp_path / f"{example.parent.name}_example.py")
    shutil.copy(EXAMPLES / "component/model_server.py", tmp_path)
    program = (EXAMPLES / "quickstart/__main__.py").read_text()
    slips = {"size=6": "sise=6", '"gpu_type"': '"gpu_typ"', '"memory": "8Gi"': '"memroy": "8Gi"'}
    for number, (right, wrong) in enumerate(slips.items()):
        (tmp_path / f"slip{number}.py").write_text(program.replace(right, wrong))
    done = subprocess.run(
        [sys.executable, "-m", "mypy", *tmp_path.glob("*.py")], cwd=EXAMPLES.parent, capture_output=True, text=True
    )
    faulted = {Path(line.partition(":")[0]).stem for line in done.stdout.splitlines() if ": error:" in line}
    assert faulted == {"slip0", "slip1", "slip2"}, done.stdout
    assert 'Unexpected keyword argument "sise"' in done.stdout
