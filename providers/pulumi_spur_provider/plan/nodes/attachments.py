"""Which pods use the volumes that are attached to a Node."""

from collections.abc import Collection

from ..model.objects import Workloads
from ..model.pods import Pod
from ..model.storage import Attachment


def with_their_pods(nodes: Collection[str], workloads: Workloads) -> dict[Attachment, list[Pod]]:
    """Return each VolumeAttachment of these Nodes, with the pods on its Node that use its volume.

    Pods that are terminating count too. The result is empty if attachments may not be listed.
    """
    attachments = [each for each in workloads.storage.attachments or () if each.node in nodes]
    if not attachments:
        return {}
    claim_of_volume = {volume.name: volume.claim for volume in workloads.volumes}
    found = {}
    for attachment in attachments:
        claim, pods = claim_of_volume.get(attachment.volume), workloads.pods_on(attachment.node)
        found[attachment] = [pod for pod in pods if claim in pod.claims or claim in pod.ephemeral_claims]
    return found
