import pytest

from pulumi_spur_provider.errors import SpurError
from pulumi_spur_sandbox.spur.fleet import load_fleet


def test_the_default_fleet():
    fleet = load_fleet(None)
    kinds = {"svc": ("services", "service", 8, 0), "cpu": ("batch", "cpu", 32, 0), "gpu": ("gpu", "gpu", 128, 8)}
    assert len(fleet.machines()) == 22
    for name, machine in fleet.machines().items():
        (partition,) = fleet.partitions_of(name, machine.labels)
        assert (partition, machine.labels["class"], machine.cpus, machine.gpus) == kinds[name[:3]]
        assert machine.labels["zone"] == "abc"[(int(name[3:]) - 1) % 3]


def test_defaults_and_text():
    machines = load_fleet({"nodes": {"a": {"cpus": "2", "labels": {"rack": 12, "ssd": True}}, "b": {"gpus": 1}}})
    a, b = machines.machines().values()
    assert (a.memory_mb, a.gpu_type, a.labels, b.gpu_type) == (8192, "", {"rack": "12", "ssd": "true"}, "mi300x")


def test_a_file_as_people_write_it(tmp_path):
    path = tmp_path / "fleet.yaml"
    path.write_text("format: 1\r\nnodes:\r\n  n[1-2]:\r\n  m1: {labels: {rack: 012}}\r\njobs:\r\n", encoding="utf-16")
    labels = {name: machine.labels for name, machine in load_fleet(path).machines().items()}
    assert labels == {"n1": {}, "n2": {}, "m1": {"rack": "012"}}


def test_it_takes_the_forms_that_a_program_does():
    machine = {"labels": "zone=a, rack=1", "features": "nvme ib", "cpus": 4.0}
    fleet = load_fleet({"partitions": {"p": {"nodes": ["a", "n[1-2]"]}}, "nodes": {"a b": machine}})
    b = fleet.machines()["b"]
    assert (b.labels, b.features, b.cpus) == ({"rack": "1", "zone": "a"}, ("ib", "nvme"), 4)
    assert fleet.partitions["p"].names == {"a", "n1", "n2"}


def test_partitions():
    fleet = load_fleet({"partitions": {"first": {"nodes": "a"}, "both": {"nodes": "a,b", "selector": {"k": "v"}}}})
    found = [fleet.partitions_of(*node) for node in [("a", {}), ("b", {}), ("c", {"k": "v"}), ("c", {"k": "w"})]]
    assert found == [["first", "both"], ["both"], ["both"], ["first"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("[a, b]", "it is not a map"),
        ("nodes: {a: [}", "is not valid YAML (line 1"),
        ("nodes:\n\ta: {}", "is not valid YAML (line 2, column 1)"),
        ("format: 1\nnodes:\u00a0{}\njobs: []", "is not valid YAML (line 3, column 1, in what starts on line 2)"),
        ("```yaml\nnodes: {}\n```", "is not valid YAML (line 1, column 1)"),
        ("partitions:\n  p: {nodes: n[1-2]}", "is not valid YAML (line 2, column 15)"),
        ("# a\u00a0b\nnodes: ]", "is not valid YAML (line 2, column 8)"),
        ("{format: 2, racks: {}}", "it has format 2, and this version reads format 1"),
        ("nodes: {a: {cpu: 4, gpus: many}}", 'nodes.a.gpus: "many" is not a whole number'),
        ("nodes: {a: {cpu: 4, gpus: many}}", 'unknown input "nodes.a.cpu". Did you mean "cpus"?'),
        ("nodes: {'n[1-3]': {}, 'n[2-4]': {}}", "nodes.n[2-4]: n[2-3] is listed twice"),
        ("nodes: {'n[1-2]': {}, 'n2,n1': {}}", "nodes.n2,n1: n[1-2] is listed twice"),
        ("nodes: {'n[3-1]': {}}", 'nodes.n[3-1]: "n[3-1]" has the reversed range'),
        ("nodes: {'n[0-100000]': {}}", "limit of 100,000 nodes"),
        ("nodes: {a: {hostname: '{node}.org'}}", 'nodes.a.hostname: "{node}.org" is not a host name'),
        ("nodes: {a: {kubelet_delay: -1}}", 'nodes.a.kubelet_delay: "-1" is not a duration'),
        ("nodes: {a: {reset_seconds: never}}", 'nodes.a.reset_seconds: "never" is not a duration'),
        ("k0s: {coredns: maybe}", 'k0s.coredns: "maybe" is neither true nor false'),
        ("partitions: {batch: {}}", "partitions.batch: needs nodes or a selector"),
        ("jobs: [{node: a}]", 'jobs[0].node: "a" is not one of the nodes'),
        ("{nodes: {a: {cpus: 1}}, jobs: [{node: a}, {node: a}]}", "jobs[1].cpus: the jobs on a need 2 of its 1 CPUs"),
    ],
)
def test_errors_name_the_file_and_the_place(text, message, tmp_path):
    path = tmp_path / "fleet.yaml"
    path.write_text(text)
    with pytest.raises(SpurError) as error:
        load_fleet(path)
    assert str(error.value).startswith(f"the fleet file {path} ")
    assert message in str(error.value)


def test_a_missing_file(tmp_path):
    with pytest.raises(SpurError, match=r"cannot read the fleet file .*none\.yaml"):
        load_fleet(tmp_path / "none.yaml")
