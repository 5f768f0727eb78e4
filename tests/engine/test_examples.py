"""Each example, run as its users would. The quickstart is in test_lifecycle.py."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from pulumi_spur._cli import main
from pulumi_spur_sandbox.spur.fleet import load_fleet
from pulumi_spur_sandbox.tools import cache, conda, pulumi_environment
from support import kube
from support.engine import LESS_GARBAGE_COLLECTION, QuickProject, warned_of, wiped

EXAMPLES = Path(__file__).parents[2] / "examples"
WORKFLOW = EXAMPLES / "platform/.github/workflows/pulumi.yml"
UP = ("up", "--yes", "--skip-preview")


@pytest.fixture
def example(tmp_path, pythons, vault):
    def example(name, site, passphrase=False):
        directory = Path(shutil.copytree(EXAMPLES / name, tmp_path / name))
        shortcuts = {"PULUMI_PYTHON_CMD": pythons["warm"]} | LESS_GARBAGE_COLLECTION | ({} if passphrase else vault)
        return QuickProject(directory, tmp_path / "pulumi", site.environment | shortcuts)

    return example


def first_up(project, warns_of=()):
    """The first update plans as its preview would, and a healthy program's has no warning."""
    output = project.run(*UP).output
    assert warned_of(output) == set(warns_of)
    return output


def run_step(project, name, environment=None):
    """A step of the example's workflow, as GitHub runs one."""
    jobs = yaml.safe_load(WORKFLOW.read_text())["jobs"].values()
    step = next(step for job in jobs for step in job["steps"] if step.get("name") == name)
    environment = (environment or project.environment) | step.get("env", {}) | {"GITHUB_STEP_SUMMARY": "summary.md"}
    done = subprocess.run(
        ["bash", "-ec", step["run"]], cwd=project.directory, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def without_credentials(tmp_path, python):
    """A runner that has the tools, and nothing of the stack's backend, its passphrase or the site."""
    tools = pulumi_environment(tmp_path / "runner") | {"HOME": str(tmp_path / "runner"), "PULUMI_STACK": "dev"}
    tools |= {name: value for name, value in os.environ.items() if name.startswith("PYTHON")}  # or none is forked
    tools |= {"PULUMI_PYTHON_CMD": python} | LESS_GARBAGE_COLLECTION
    return {name: value for name, value in tools.items() if not name.endswith(("BACKEND_URL", "PASSPHRASE"))}


def without_ages(review):
    return re.sub(r"which is .*? old", "", review)


def test_the_platform_repo_is_reviewed_offline_and_applied_as_planned(running, example, pythons, tmp_path):
    site = running()
    site.operator.submit("gpu05")
    project = example("platform", site, passphrase=True)
    project.run("config", "set", "--secret", "kubeconfig", "--", site.kubeconfig)
    first_up(project, warns_of=["new-ca"])  # rightly, as only a sandbox has a kubeconfig before it has a cluster
    kube.pod(site, "web", "cpu01", {"app": "web"})
    run_step(project, "Snapshot")
    copied = "".join(file.read_text() for file in (project.directory / "site-copy").iterdir())
    for secret in (site.environment["SPUR_AUTH_TOKEN"], "key-data", "ciphertext", '"salt"'):
        assert secret not in copied

    project.run("config", "set", "trainingNodes", "3")
    live = project.run("preview", "--json").output
    site.calls.clear()
    site.kubernetes.stop_api()
    checkout = {file: file.read_bytes() for file in project.directory.glob("Pulumi*")}
    run_step(project, "Review", without_credentials(tmp_path, pythons["warm"]))
    assert {file: file.read_bytes() for file in checkout} == checkout
    project.environment["SPUR_SNAPSHOT"] = "site-copy/snapshot.json"
    offline = project.run("preview", "--json").output
    assert "planned from the snapshot site-copy/snapshot.json, which is" in offline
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
    review = (project.directory / "review.md").read_text()
    assert "gpu04" in review
    with_credentials = CliRunner().invoke(main, ["review"], input=offline).stdout
    assert without_ages(review) == without_ages(with_credentials)
    run_step(project, "Plan")
    run_step(project, "Apply")
    assert wiped(site) == {"gpu04"}


def test_a_pull_requests_code_meets_no_secret_and_no_right_to_write():
    workflow = yaml.safe_load(WORKFLOW.read_text())
    jobs = workflow.pop("jobs")
    review, comment = jobs.pop("review"), jobs.pop("comment")
    assert not re.search(r"secrets\.|github\.token|environment", json.dumps([workflow, review]))
    assert (review["permissions"], review["runs-on"]) == ({"contents": "read"}, "ubuntu-latest")
    assert review["steps"][0]["with"] == {"persist-credentials": False}
    assert not re.search(r"secrets\.|checkout", json.dumps(comment))
    assert {job.get("environment") for job in jobs.values() if "secrets." in json.dumps(job)} == {"site"}


def test_every_job_installs_pulumi_with_the_action_that_runs_on_node_24():
    assert set(re.findall(r"pulumi/actions@(\S+)", WORKFLOW.read_text())) == {"v7"}


def test_the_review_runs_as_the_stacks_organization_with_its_config_as_typed(pythons, tmp_path):
    directory = tmp_path / "repo"
    (directory / "src").mkdir(parents=True)
    (directory / "Pulumi.yaml").write_text("name: p\nruntime: python\nmain: src\n")
    (directory / "Pulumi.prod.yaml").write_text(
        "secretsprovider: unusable://key\nencryptedkey: AA==\n"
        "config:\n  p:zone: no\n  p:db: {port: 1, logins: [{secure: AAAB}]}\n"
    )
    (directory / "src/beside.py").write_text("import json\nfrom pulumi import Config, get_organization, log")
    (directory / "src/__main__.py").write_text(
        "from beside import *\n"
        "log.warn(json.dumps([get_organization(), Config().get('zone'), Config().get_object('db')]))"
    )
    before = sorted(directory.rglob("*.*"))
    done = subprocess.run(
        [sys.executable, EXAMPLES / "platform/review_stack.py", "preview"],
        input=json.dumps({"name": "acme/p/prod", "state": {"version": 3, "deployment": {}}}),
        cwd=directory,
        env=without_credentials(tmp_path, pythons["cold"]) | {"PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    seen = json.loads(json.loads(done.stdout)["diagnostics"][0]["message"].removeprefix("warning: "))
    assert seen == ["acme", "no", {"port": 1, "logins": ["[secret]"]}]
    assert sorted(directory.rglob("*.*")) == before


def test_the_workflow_passes_actionlint():
    tool = (
        cache.on_path("actionlint")
        or cache.entry("actionlint", lambda to: conda.install(["actionlint"], to), print) / "bin/actionlint"
    )
    done = subprocess.run([tool, WORKFLOW], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_a_hand_made_cluster_is_adopted_and_teams_build_on_it(running, example, control_plane, eventually):
    site = running(dict(load_fleet()) | {"k0s": {"device_plugin": False}}, kubernetes=control_plane)
    site.operator.up("svc[1-4],gpu[01-02]", "svc2")
    eventually(
        lambda: all(node.component_state == "active" for node in site.operator.status().nodes) and site.operator.roles()
    )
    adopt = example("adopt", site)
    adopted = first_up(adopt, warns_of=["gpus-not-advertised"])  # rightly, as this site runs no device plugin
    assert "[members-left-alone]" not in adopted
    assert adopt.outputs() == {"control_plane": ["svc2"], "training": "gpu[01-02]"}
    api = control_plane.api

    first_up(example("team", site))
    assert sorted(pod["spec"]["nodeName"] for pod in api.list(kube.PODS)) == ["cpu01", "cpu02", "cpu03"]

    first_up(example("component", site))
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
    first_up(example("valkey", site))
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


def mypy(*arguments):
    command = [sys.executable, "-m", "mypy", *arguments]
    return subprocess.run(command, cwd=EXAMPLES.parent, capture_output=True, text=True)


@pytest.fixture
def mypy_cache():
    """Give a checkout that has no cache of mypy's a copy of one that is kept with the tools.

    Or mypy would read all 24 MB of pulumi-kubernetes. It still checks each file that has changed since.
    """
    if not (own := EXAMPLES.parent / ".mypy_cache").exists():
        name = f"mypy-{version('mypy')}-{sys.implementation.cache_tag}-{version('pulumi-kubernetes')}"
        shutil.copytree(cache.entry(name, lambda to: mypy("--cache-dir", to)), own)


@pytest.mark.usefixtures("mypy_cache")
def test_a_type_checker_passes_the_examples_and_catches_a_misspelt_input(tmp_path):
    for example in EXAMPLES.glob("*/__main__.py"):
        shutil.copy(example, tmp_path / f"{example.parent.name}_example.py")
    shutil.copy(EXAMPLES / "component/model_server.py", tmp_path)
    shutil.copy(EXAMPLES / "policy/gpu_loans.py", tmp_path)
    program = (EXAMPLES / "quickstart/__main__.py").read_text()
    slips = {"size=6": "sise=6", '"gpu_type"': '"gpu_typ"', '"memory": "8Gi"': '"memroy": "8Gi"'}
    for number, (right, wrong) in enumerate(slips.items()):
        (tmp_path / f"slip{number}.py").write_text(program.replace(right, wrong))
    done = mypy(*tmp_path.glob("*.py"))
    faulted = {Path(line.partition(":")[0]).stem for line in done.stdout.splitlines() if ": error:" in line}
    assert faulted == {"slip0", "slip1", "slip2"}, done.stdout
    assert 'Unexpected keyword argument "sise"' in done.stdout
