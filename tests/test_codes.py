"""The reference has every diagnostic code of the source, and no other."""

import re
from collections import Counter
from pathlib import Path

import pytest

from pulumi_spur_provider.plan.ownership import limits
from scripts.codes_page import CATALOGUE, PAGE, page, read_catalogue
from support.code_search import find_codes

ROOT = Path(__file__).parents[1]
ENTRIES = read_catalogue(CATALOGUE.read_text())
LISTED = {entry.code for entry in ENTRIES}
CHOSEN_AT_RUN_TIME = {"limit": limits.IN_WORDS}  # each expression that gives a code, with the codes that it can give


def test_the_catalogue_has_each_code_of_the_source_and_no_other():
    paths = [path for folder in ("sdk", "providers") for path in (ROOT / folder).rglob("*.py")]
    codes, unread = find_codes({str(path.relative_to(ROOT)): path.read_text() for path in paths})

    assert unread.keys() == CHOSEN_AT_RUN_TIME.keys(), f"write each code as a plain string: {unread}"
    codes |= {code: unread[expression] for expression, chosen in CHOSEN_AT_RUN_TIME.items() for code in chosen}
    missing = {code: path for code, path in codes.items() if code not in LISTED}
    assert not missing, f"add a line to scripts/codes.txt, and run `make reference`: {missing}"
    gone = LISTED - codes.keys()
    assert not gone, f"take these out of scripts/codes.txt, and run `make reference`: {gone}"


def test_the_catalogue_has_each_code_that_the_wording_tests_show():
    texts = "\n".join(path.read_text() for path in (ROOT / "tests/wording").glob("*.txt"))
    shown = set(re.findall(r"(?m) \[([a-z][a-z-]*)\]$", texts))
    assert shown
    assert shown <= LISTED


def test_no_code_is_listed_twice():
    assert [code for code, times in Counter(entry.code for entry in ENTRIES).items() if times > 1] == []


def test_the_page_is_what_the_catalogue_says():
    assert PAGE.read_text() == page(), "run `make reference`"


DECLARATIONS = """
class Blocker:
    node: str
    code: str = "by-default"
NAMED = "by-name"
"""


@pytest.mark.parametrize(
    ("source", "codes", "unread"),
    [
        ('report.warn("text", code="word")', {"word"}, set()),
        ('Blocker("gpu-a", "by-position")', {"by-position"}, set()),
        ('rules.Blocker("gpu-a", "one" if late else limit or "two")', {"one", "two"}, {"limit"}),
        ("say(code=rules.NAMED)", {"by-name"}, set()),
        ('OWN = "own"\nsay(code=OWN)', {"own"}, set()),
        ("say(code=blocker.code)", set(), set()),
        ('say(code=f"{kind}-lost")', set(), {"f'{kind}-lost'"}),
        ('class Blocker:\n    cause: str\nBlocker("a cause", "a fix")', set(), set()),
    ],
)
def test_each_way_to_give_a_code_is_found(source, codes, unread):
    found, not_read = find_codes({"rules.py": DECLARATIONS, "other.py": source})
    assert (set(found), set(not_read)) == ({"by-default", *codes}, unread)


@pytest.mark.parametrize(
    "line",
    [
        "a-code | error | preview | A cause.",
        "a-code | error | preview | A cause. | | api.md",
        "a-code | fatal | preview | A cause. | A fix.",
        "a-code | error | nowhere | A cause. | A fix.",
    ],
)
def test_a_faulty_line_of_the_catalogue_is_refused(line):
    with pytest.raises(ValueError, match="a-code"):
        read_catalogue(line)
