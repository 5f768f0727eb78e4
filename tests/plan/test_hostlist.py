import hostlist as python_hostlist
import pytest
from ClusterShell.NodeSet import NodeSet
from hypothesis import given
from hypothesis import strategies as st

from pulumi_spur.hostlist import HostlistError, expand, fold


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("n[1-3]", "n1 n2 n3"),
        ("n[08-10]", "n08 n09 n10"),
        ("n[98-100,007]", "n98 n99 n100 n007"),
        ("r[1-2]n[1-2]-ib", "r1n1-ib r1n2-ib r2n1-ib r2n2-ib"),
        (" b , a,,b", "b a"),
        ("a\r\nb\tc d", "a b c d"),
        ("n[1-2,2]", "n1 n2"),
        ("n[1,11][1,11]", "n11 n111 n1111"),
        ("n[ 1 - 2, 5 ]", "n1 n2 n5"),
        (["n[1-2]", "n2,m"], "n1 n2 m"),
        ("GPU01.example.com", "GPU01.example.com"),
        ("", ""),
    ],
)
def test_expand(text, names):
    assert expand(text) == names.split()


def test_padding_that_changes_width_is_read_as_spur_reads_it():
    names = expand("n[01-100]")
    assert (names[0], names[98], names[99]) == ("n01", "n99", "n100")
    assert fold(names) == "n[01-100]"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("n[4-1]", "reversed range 4-1; write 1-4"),
        ("n[1-2", 'unmatched "["'),
        ("n1]", 'unmatched "]"'),
        ("n[[1]]", "unmatched"),
        ("n[]", "in brackets"),
        ("n[a-c]", 'has "a-c" in brackets'),
        ("n[1-\N{ARABIC-INDIC DIGIT THREE}]", "in brackets"),
        ("node[0-18446744073709551615]", "the limit is 1,000,000"),
        ("a[1-1000]b[1-1000]c[1-1000]", "stands for 1,000,000,000 names"),
        ("n[1-" + "9" * 5000 + "]", "more than 253 characters"),
        ("x" * 300 + "[1-999999]", "more than 253 characters"),
    ],
)
def test_expand_refuses(text, message):
    with pytest.raises(HostlistError) as refusal:
        expand(text)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("names", "folded"),
    [
        ("n2 n1 n2 n4", "n[1-2,4]"),
        ("n9 n10 n11", "n[9-11]"),
        ("n1 n01 n001", "n[1,01,001]"),
        ("r1n1 r1n2 r2n1 r2n2", "r[1-2]n[1-2]"),
        ("login cpu10 gpu1-ib gpu2-ib cpu9", "cpu[9-10],gpu[1-2]-ib,login"),
        ("n18446744073709551616 n18446744073709551617", "n18446744073709551616,n18446744073709551617"),
        ("", ""),
    ],
)
def test_fold(names, folded):
    assert fold(names.split()) == folded


@pytest.mark.parametrize("names", [["a b"], ["a,b"], ["n[1]"], [""], ["x" * 254], "n1"])
def test_fold_refuses_what_it_could_not_give_back(names):
    with pytest.raises(HostlistError):
        fold(names)


@given(st.lists(st.text("aB-.0019\N{SUPERSCRIPT TWO}", min_size=1, max_size=7)), st.randoms())
def test_any_names_come_back_whatever_their_order(names, random):
    folded = fold(names)
    assert sorted(expand(folded)) == sorted(set(names))
    random.shuffle(names)
    assert fold(names) == folded


@given(st.sets(st.tuples(st.integers(1, 3), st.integers(0, 40)), min_size=1))
def test_two_other_implementations_read_what_we_fold_and_we_theirs(pairs):
    names = {f"r{rack}n{number:02}" for rack, number in pairs}
    assert set(NodeSet(fold(names))) == set(python_hostlist.expand_hostlist(fold(names))) == names
    assert set(expand(python_hostlist.collect_hostlist(names))) == names


@given(st.integers(0, 3000), st.integers(0, 3000), st.integers(0, 6), st.sets(st.integers(0, 6000), max_size=4))
def test_long_ranges_with_gaps(first, length, width, gaps):
    names = [f"n{number:0{width}}x" for number in range(first, first + length + 1)]
    assert expand(f"n[{first:0{width}}-{first + length}]x") == names
    kept = [name for name in names if int(name[1:-1]) not in gaps]
    assert expand(fold(reversed(kept))) == kept


@given(st.text("n[]-, 0129", max_size=14))
def test_any_text_is_read_or_refused(text):
    try:
        names = expand(text)
    except HostlistError:
        return
    assert set(expand(fold(names))) == set(names)
