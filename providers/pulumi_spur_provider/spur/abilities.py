"""What a live controller lets us do. Spur audits the asking, so each ability waits until a plan needs it."""

from functools import cached_property

from ..errors import ControllerError
from ..plan.model.fleet import Abilities
from .controller import Controller


class AskedAbilities(Abilities):
    _controller: Controller

    def __init__(self, controller: Controller) -> None:
        object.__setattr__(self, "_controller", controller)

    def __repr__(self) -> str:
        return "AskedAbilities()"

    @cached_property
    def changes_members(self) -> bool:
        return self._controller.can_change_members()

    @cached_property
    def refused_caller(self) -> str | None:
        return self._controller.refused_caller()

    @cached_property
    def how_to_be_admin(self) -> str:
        return self._controller.how_to_be_admin

    @cached_property
    def serves_kubeconfig(self) -> bool:
        """Asked only by a plan that would use that kubeconfig, as the answer is an admin's credentials."""
        refusal = self.admin_kubeconfig
        if not isinstance(refusal, ControllerError):
            return True
        # Only on Spur's word, which a caller who is no admin does not get: a no means going without the owner record.
        return not (refusal.is_unimplemented or (refusal.is_denied and "allow_admin_kubeconfig" in str(refusal)))

    @cached_property
    def admin_kubeconfig(self) -> str | ControllerError:
        try:
            return self._controller.admin_kubeconfig()
        except ControllerError as error:
            return error
