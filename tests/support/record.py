"""The owner record's ConfigMap without an API server."""

import json
from contextlib import contextmanager


class FakeRecordApi:
    """As much of the Kubernetes client as `kubernetes/record.py` needs for a ConfigMap that exists."""

    def __init__(self, config_map):
        self.data = dict(config_map["data"])

    def get_and_keep(self, _path):
        return {"metadata": {"resourceVersion": "1"}, "data": self.data}

    def set_if_unchanged(self, _path, _seen, _field, values):
        self.data = self.data | values

    def document(self, key):
        return json.loads(self.data[key])

    @contextmanager
    def editing(self, key):
        """Change the JSON under one key, as another release would."""
        yield (document := self.document(key))
        self.data[key] = json.dumps(document)
