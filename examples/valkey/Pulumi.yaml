name: valkey
description: A ValkeyCluster custom resource, pinned to zones.
runtime: python
