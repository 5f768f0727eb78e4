"""A limit on work that is the same on every machine."""

from dataclasses import dataclass


@dataclass
class StepLimit:
    """The steps that a search has left; true until they are spent. A step is about one exchange of items weighed."""

    steps: int
    parent: "StepLimit | None" = None

    def __bool__(self) -> bool:
        return self.steps > 0

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.parent is not None:
            self.parent.spend(steps)

    def portion(self, steps: int) -> "StepLimit":
        """At most `steps` of this limit. What the portion does not spend stays here."""
        return StepLimit(min(steps, self.steps), self)
