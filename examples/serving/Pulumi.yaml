name: serving
description: A model that is served by day and night, on GPU nodes that follow its replicas and replace themselves.
runtime: python
