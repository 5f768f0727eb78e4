"""A real Kubernetes control plane, and what plays the kubelets and k0s' add-ons on it."""

from .control_plane import LocalKubernetes

__all__ = ["LocalKubernetes"]
