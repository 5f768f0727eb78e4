name: quickstart
description: A cluster, two pools, a pinned store and two placed services.
runtime: python
