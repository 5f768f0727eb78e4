"""What other resources foresee of a pool that packs, and which nodes a preview advises it to give back."""

from support.edits import EditedSite, alike

NODES = {
    name: node
    for rack, size in {"a": 4, "b": 2, "c": 3}.items()
    for name, node in alike(f"{rack}[1-{size}]", **{"class": "w", "rack": rack, "row": "x"}).items()
}
PACKED = {"selector": {"class": "w"}, "pack_by": "rack"}


def copied(site, node):
    return {key: value for key, value in site.objects[node].labels.items() if key in ("rack", "row")}


def test_an_earlier_pool_foresees_which_rack_is_emptied():
    site = EditedSite(NODES, {"first": {"nodes": "c1"}, "packed": PACKED | {"size": 6}})
    site.pools["packed"]["size"] = 4
    site.pools["first"] = {"selector": {"class": "w"}, "size": 5}
    site.up()
    assert site.states("packed").keys() == {"a1", "a2", "a3", "a4"}
    assert not site.wiped
    assert copied(site, "b1") == {}


def test_an_earlier_pool_foresees_which_of_its_nodes_a_packed_one_takes():
    site = EditedSite(NODES, {"first": {"selector": {"class": "w"}, "size": 9}, "packed": PACKED | {"size": 0}})
    site.pools["first"]["size"], site.pools["packed"]["size"] = 0, 3
    site.up()
    assert site.states("packed").keys() == {"c1", "c2", "c3"}
    assert site.wiped == {"a1", "a2", "a3", "a4", "b1", "b2"}
    assert copied(site, "c1") == {"rack": "c"}


def test_cheaper_nodes_are_sought_only_in_the_same_rack():
    site = EditedSite(NODES, {"p": PACKED | {"size": 6}})
    site.add_pod("web", "b2")
    site.pools["p"]["size"] = 5
    (note,) = (each for each in site.preview().report.notes if each.code == "cheaper-nodes")
    assert "b1 in place of b2" in str(note)
    site.pools["p"]["size"] = 4
    assert "cheaper-nodes" not in site.preview().notes
