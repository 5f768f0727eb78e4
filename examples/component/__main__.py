import pulumi
from model_server import ModelServer

import pulumi_spur as spur

cluster = spur.ScopedK0sCluster.get("platform")
chat = ModelServer("chat", cluster=cluster, image="rocm/vllm", gpus=4, replicas=3)

pulumi.export("nodes", chat.pool.hostlist)
