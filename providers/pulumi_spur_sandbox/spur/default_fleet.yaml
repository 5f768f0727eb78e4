# The fleet that the sandbox runs when it is given none. Copy it to describe your own.
format: 1

# A partition takes the nodes in its hostlist (or ALL) and those that match its selector.
# As in Spur, a node that no partition takes falls into the first.
partitions:
  batch: {nodes: "cpu[01-09]"}
  gpu: {nodes: "gpu[01-09]"}
  services: {nodes: "svc[1-4]"}

# Each key is a hostlist. A machine takes cpus, memory_mb (4096 for each CPU unless given),
# gpus, gpu_type (mi300x unless given), labels and features.
# hostname, kubelet_delay and reset_seconds make it as harsh as a real one: see the manual's page on testing.
nodes:
  "svc[1,4]": {cpus: 8, labels: {class: service, zone: a}}
  "svc2": {cpus: 8, labels: {class: service, zone: b}}
  "svc3": {cpus: 8, labels: {class: service, zone: c}}

  "cpu[01,04,07]": {cpus: 32, labels: {class: cpu, zone: a}}
  "cpu[02,05,08]": {cpus: 32, labels: {class: cpu, zone: b}}
  "cpu[03,06,09]": {cpus: 32, labels: {class: cpu, zone: c}}

  "gpu[01,04,07]": {cpus: 128, memory_mb: 1048576, gpus: 8, labels: {class: gpu, zone: a, rack: r1}}
  "gpu[02,05,08]": {cpus: 128, memory_mb: 1048576, gpus: 8, labels: {class: gpu, zone: b, rack: r2}}
  "gpu[03,06,09]": {cpus: 128, memory_mb: 1048576, gpus: 8, labels: {class: gpu, zone: c, rack: r3}}

# Batch jobs that are running from the start, such as {node: gpu01, name: train, user: nobody, cpus: 64, time_limit: 8h}.
jobs: []

# Jobs that wait on hold, such as {partition: gpu, nodes: 4, gpus: 32}.
queue: []

# Such as {nodes: "gpu[01-04]", name: firmware, start: 2d, duration: 4h}. start may also be an instant with a UTC offset.
reservations: []
