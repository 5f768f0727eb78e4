"""A limit on work that is the same on every machine."""

from dataclasses import dataclass


@dataclass
class StepLimit:
    """The steps that a search has left. It is true until they are spent.

    A step is about the work of weighing one exchange of items.
    """

    steps: int
    parent: "StepLimit | None" = None

    def __bool__(self) -> bool:
        return self.steps > 0

    def spend(self, steps: int) -> None:
        """Take steps from this limit, and from the limit that it is a portion of."""
        self.steps -= steps
        if self.parent is not None:
            self.parent.spend(steps)

    def portion(self, steps: int) -> "StepLimit":
        """Return a limit of at most `steps` of this one's. What the portion does not spend stays here."""
        return StepLimit(min(steps, self.steps), self)
