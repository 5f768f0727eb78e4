"""A syntax error says what is at its position, and shows nothing of a secret."""

import pytest

from pulumi_spur_provider.config.files import parse_json, parse_toml, parse_yaml
from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.plan.model import stored

SECRET = "QXZJ@VKWQ"
NO_BREAK = "a no-break space (U+00A0)"


def document(text, what):
    return stored.load(stored.Document, text, what)


def message(parse, text):
    with pytest.raises(SpurError) as refused:
        parse(text, "it")
    return str(refused.value)


# The text, and the facts that its message must give.
YAML = [
    ("```yaml\ntoken: SECRET\n```", "line 1, column 1", "Markdown fence"),
    ("token: SECRET\n```\n", "line 2, column 1", "Markdown fence"),
    ("Here it is\n~~~\ntoken: SECRET\n~~~", "Line 2 is a Markdown fence"),
    ("a: b\ntoken:\u00a0SECRET\nc: d", "Line 2, column 7", NO_BREAK),
    ("user:\n  token:\u00a0SECRET", "line 2, column 9", NO_BREAK),
    ("# Z\u00fcrich \u2603\nuser:\n\u00a0\u00a0token: SECRET", "line 3, column 1", NO_BREAK),
    ("args:\n  -\u00a0SECRET", "line 2, column 4", NO_BREAK),
    ("a: b\n\u200btoken: SECRET", "line 2, column 1", "zero width space"),
    ("user:\n\ttoken: SECRET", "line 2, column 1", "a tab"),
    ("\u00fc: b\ntoken: \x1b[0mSECRET", "line 2, column 8", "U+001B"),
    ("token: [SECRET}", "line 1, column 18", '"}"'),
    ('token: "SECRET', "ends there"),
    ("token: @SECRET", "line 1, column 8", "not shown"),
    ("token: ]SECRET", "line 1, column 8", "not shown"),
    ('token: "a"SECRET', "line 1, column 11", "not shown"),
    ('// SECRET\n{\n  "a": 1,\n  "b": 2\n}', "Line 1 is a // comment"),
]
JSON = [
    ('```json\n{"token": "SECRET"}\n```', "line 1, column 1", "Markdown fence"),
    ('{\n\u00a0 "token": "SECRET"}', "line 2, column 1", NO_BREAK),
    ('{"token": \u201cSECRET\u201d}', "line 1, column 11", "left double quotation mark"),
    ('{"token": "SECRET"]', "line 1, column 22", '"]"'),
    ('{// SECRET\n"a": 1}', "line 1, column 2", "a comment"),
    ('{"token": "SECRET",\n}', "comma"),
    ('{"token": SECRET}', "line 1, column 11", "not shown"),
    ('{"token": "\\SECRET"}', "not shown"),
    ('{"token": "SECRET', "Unterminated string"),
    ("SECRET", "line 1, column 1", "not shown"),
]
TOML = [
    ('```toml\ntoken = "SECRET"\n```', "line 1, column 1", "Markdown fence"),
    ('token =\u00a0"SECRET"', "line 1, column 8", NO_BREAK),
    ('token = "SECRET', "Unterminated string", "line 1,", "the text ends there"),
]
CASES = [(parse_yaml, each) for each in YAML] + [(parse_toml, each) for each in TOML]
CASES += [(parse, each) for each in JSON for parse in (parse_json, document)]


@pytest.mark.parametrize(("parse", "case"), CASES)
def test_the_message_says_what_is_there_and_shows_no_secret(parse, case):
    text, *facts = case
    said = message(parse, text.replace("SECRET", SECRET))
    assert [fact for fact in facts if fact not in said] == [], said
    assert not set(said) & set("QXZVKW@")


def test_a_no_break_space_inside_a_value_or_a_comment_is_kept():
    text = '# a\u00a0b\nname: a\u00a0b\nquoted: "a:\u00a0b"'
    assert parse_yaml(text, "it") == {"name": "a\u00a0b", "quoted": "a:\u00a0b"}


@pytest.mark.parametrize("written", ['"1"', "1.0", "null", "true"])
def test_a_format_that_is_no_plain_number_is_quoted(written):
    assert f'"format": {written},' in message(document, f'{{"format": {written}}}')
