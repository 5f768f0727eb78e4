name: platform
description: A platform repo, reviewed in pull requests and applied on merge.
runtime: python
config:
  trainingNodes:
    description: How many GPU nodes the batch fleet lends.
    default: 4
