"""Other people's words are harmless, in any encoding of the output."""

import io
import json
import sys
import unicodedata

import pytest

from pulumi_spur._cli import main
from pulumi_spur._review.text import printable
from pulumi_spur_provider.engine.log import Log
from pulumi_spur_provider.engine.plain_text import plain

NAME = "訓練\u202eé"


def test_no_control_or_format_character_is_left():
    unsafe = ("Cc", "Cf", "Cs", "Zl", "Zp")
    text = "".join(each for each in map(chr, range(sys.maxunicode + 1)) if unicodedata.category(each) in unsafe)
    assert set(plain(text)) == {"?", "\n"}
    assert set(printable(text)) == {"?", " "}
    assert plain("訓練\u3000é ジョブ 🚀") == "訓練\u3000é ジョブ 🚀"


def test_a_previews_lines_are_not_reordered(capsys):
    Log().write("warning", f"job {NAME}\udc80 is on gpu01")
    assert capsys.readouterr().err == "job 訓練?é? is on gpu01\n"


@pytest.mark.parametrize(("encoding", "shown"), [("utf-8", "訓練?é"), ("latin-1", r"\u8a13\u7df4?é")])
def test_a_jobs_name_in_any_encoding(stepped, monkeypatch, encoding, shown):
    site = stepped(kubernetes=False)
    site.operator.submit("gpu08", NAME, "nobody")
    for name, value in (site.environment | {"SPUR_AUTH_TOKEN": site.token("nobody")}).items():
        monkeypatch.setenv(name, value)

    def output(*arguments):
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), encoding))
        main(arguments, standalone_mode=False)
        return written.getvalue().decode(encoding)

    assert f'"{shown}" of nobody' in output("fleet")
    for exact in (output("fleet", "--format", "json"), output("snapshot")):
        assert exact.isascii()
        assert json.dumps(NAME) in exact
