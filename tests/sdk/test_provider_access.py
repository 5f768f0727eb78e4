"""A store's StatefulSets are watched as the same user, and by the same route, as their provider applies them."""

import asyncio

import pulumi
import pytest
import yaml

from pulumi_spur._provider_access import Access, access_of
from support.loopback import entries, kubeconfig

CLUSTER = {"server": "https://api.invalid", "proxy-url": "socks5://proxy.invalid", "tls-server-name": "api"}
USER = {"token": "a", "as": "ada", "as-uid": "7", "as-groups": ["x"], "as-user-extra": {"k": ["v"]}}


@pytest.fixture
def access(monkeypatch):
    def of(text, **settings):
        config = {f"kubernetes:{name}": value for name, value in (settings | {"kubeconfig": text}).items()}
        monkeypatch.setattr(pulumi.runtime, "get_config", config.get)
        loop = asyncio.new_event_loop()  # `asyncio.run` would unset the loop that Pulumi's mocks use
        try:
            return loop.run_until_complete(access_of(None))
        finally:
            loop.close()

    return of


def test_the_providers_context_keeps_every_field(access):
    document = yaml.safe_load(kubeconfig(CLUSTER, USER, namespace="team")) | {"current-context": "another"}
    found = access(yaml.safe_dump(document), context="x")
    assert (entries(found.kubeconfig), found.namespace) == ((CLUSTER, USER), "team")


def test_a_field_that_we_refuse_leaves_the_credentials_to_the_provider(access):
    user = {"auth-provider": {"name": "oidc", "config": {"refresh-token": "a"}}}
    assert access(kubeconfig(CLUSTER, user, namespace="team")) == Access(None, "team")
