"""Long lists: each page is asked for early, on a guess that must never change what is read."""

import json
import threading

import pytest

from pulumi_spur_provider.errors import KubernetesError
from pulumi_spur_provider.kubernetes import api, pages

NAMESPACES = "/api/v1/namespaces"
NEXT = {"": "b", "b": "c", "c": "d", "d": ""}


def page(token):
    return {"kind": "List", "metadata": {"continue": NEXT[token]}, "items": [token]}


def read(fetch):
    return [item for each in pages.read(fetch) for item in each["items"]]


def test_a_real_list_in_many_pages_is_the_list_in_one(gateway, monkeypatch):
    connection = gateway()
    whole = [each["metadata"]["name"] for each in connection.list(NAMESPACES)]
    monkeypatch.setattr(api, "PAGE_SIZE", 1)
    assert [each["metadata"]["name"] for each in connection.list(NAMESPACES)] == whole
    assert len(whole) >= 4
    assert len(gateway.methods()) == 1 + len(whole)


def test_each_page_is_asked_for_once_and_before_the_last_one_has_ended():
    asked = {token: threading.Event() for token in NEXT}

    def fetch(token, on_start):
        assert not asked[token].is_set()
        asked[token].set()
        on_start(json.dumps(page(token)).encode()[:-8])
        assert not NEXT[token] or asked[NEXT[token]].wait(30)
        return page(token)

    assert read(fetch) == list(NEXT)


@pytest.mark.parametrize(
    "start",
    [
        None,
        b"",
        b"<html>",
        b"[1, 2",
        b'{"metadata": null, "it',
        b'{"items": [{"metadata": {"continue": "d"}}',
        b'{"metadata": {"continue": "d',
        b'{"metadata": {"continue": "d"}',
        b'{"metadata": {"continue": "expired"}',
    ],
)
def test_a_guess_that_is_missing_or_wrong_changes_nothing(start):
    def fetch(token, on_start):
        if token not in NEXT:
            raise KubernetesError("no such page", 410)
        if start is not None:
            on_start(start)
        return page(token)

    assert read(fetch) == list(NEXT)


@pytest.mark.parametrize("failing", NEXT)
@pytest.mark.parametrize("has_started", [False, True])
def test_a_page_that_fails_fails_the_list(failing, has_started):
    def fetch(token, on_start):
        if has_started:
            on_start(json.dumps(page(token)).encode())
        if token == failing:
            raise KubernetesError("too old", 410)
        return page(token)

    with pytest.raises(KubernetesError, match="too old"):
        read(fetch)


def test_a_caller_that_stops_leaves_the_rest_unread():
    asked = []

    def fetch(token, on_start):
        asked.append(token)
        on_start(json.dumps(page(token)).encode())
        return page(token)

    listing = pages.read(fetch)
    assert next(listing) == page("")
    listing.close()
    assert asked == ["", "b"]
