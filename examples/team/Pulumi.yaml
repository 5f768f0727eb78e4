name: team
description: A team's own pool and workload, on a cluster that another stack owns.
runtime: python
