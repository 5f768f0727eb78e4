"""Asking the API server what this kubeconfig may do."""

from ..errors import KubernetesError
from .api import FORBIDDEN, Api

_ACCESS_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


def is_allowed(api: Api, **attributes: str) -> bool:
    """Return whether it has this right: in every namespace, unless one is given. Asking stores nothing."""
    try:
        review = api.create(_ACCESS_REVIEWS, {"spec": {"resourceAttributes": attributes}})
    except KubernetesError as error:
        if error.status == FORBIDDEN:
            return False
        raise
    return bool(review["status"]["allowed"])
