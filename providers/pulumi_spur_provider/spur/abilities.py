"""What a live controller lets us do. Spur audits each question, so we ask only when a plan needs the answer."""

from functools import cached_property

from ..errors import ControllerError
from ..plan.model.fleet import Abilities
from .controller import Controller


class AskedAbilities(Abilities):
    """Abilities that are asked of the controller on first use."""

    _controller: Controller

    def __init__(self, controller: Controller) -> None:
        object.__setattr__(self, "_controller", controller)

    def __repr__(self) -> str:
        return "AskedAbilities()"

    @cached_property
    def changes_members(self) -> bool:
        """Whether this release of Spur can add nodes to a running cluster, and remove them."""
        return self._controller.can_change_members()

    @cached_property
    def refused_caller(self) -> str | None:
        """Our user name if Spur does not take us for an admin, and else None."""
        return self._controller.refused_caller()

    @cached_property
    def how_to_be_admin(self) -> str:
        return self._controller.how_to_be_admin

    @cached_property
    def serves_kubeconfig(self) -> bool:
        """Whether Spur hands out an admin's kubeconfig.

        Asking creates an admin's credentials, so only a plan that would use them may read this.
        """
        refusal = self.admin_kubeconfig
        if not isinstance(refusal, ControllerError):
            return True
        # False means going on without the owner record. So Spur must say that the feature is off or missing: any
        # other refusal, such as that of a caller who is no admin, does not count.
        return not (refusal.is_unimplemented or (refusal.is_denied and "allow_admin_kubeconfig" in str(refusal)))

    @cached_property
    def admin_kubeconfig(self) -> str | ControllerError:
        """An admin's kubeconfig, or the error with which Spur refused one."""
        try:
            return self._controller.admin_kubeconfig()
        except ControllerError as error:
            return error
