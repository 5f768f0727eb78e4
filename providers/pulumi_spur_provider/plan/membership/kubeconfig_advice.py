"""What to tell a user whose program has no kubeconfig, or one that a new cluster will not accept."""

from ..model.claims import ClusterClaim
from ..syntax.diagnostics import Report

HOW_TO_GET_ACCESS = (
    "Pass kubeconfig= (run `k0s kubeconfig admin` on a control plane), "
    "or set allow_admin_kubeconfig = true under [cluster] in spur.conf."
)


def how_to_renew_kubeconfig(claim: ClusterClaim) -> str:
    """Return the steps that give a program the kubeconfig of this cluster."""
    return (
        f"Run `k0s kubeconfig admin` on {claim.control_plane[0]}, give the program that kubeconfig (or one that is "
        "made with it), and run `pulumi up` once more."
    )


def warn_of_new_ca(claim: ClusterClaim, report: Report) -> None:
    """Warn that the program's kubeconfig will not open the cluster that this claim starts."""
    report.warn(
        "a new cluster has a new CA, so the kubeconfig that the program gives is not expected to work. "
        "This update then stops once the control plane runs.",
        how_to_renew_kubeconfig(claim),
        code="new-ca",
        input="kubeconfig",
    )
