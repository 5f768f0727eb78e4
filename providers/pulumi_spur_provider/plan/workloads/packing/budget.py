"""A limit on work that is the same on every machine."""

from dataclasses import dataclass


@dataclass
class Budget:
    """A step is about the work of weighing one exchange of items. A budget is true until it is spent."""

    steps: int
    parent: "Budget | None" = None

    def __bool__(self) -> bool:
        return self.steps > 0

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.parent is not None:
            self.parent.spend(steps)

    def portion(self, steps: int) -> "Budget":
        """At most `steps` of this budget. What the portion does not spend stays here."""
        return Budget(min(steps, self.steps), self)
