"""The controller's reservations. Each holds its nodes from all jobs, and may overlap jobs and other reservations."""

from collections.abc import Collection

from pulumi_spur_provider.plan.model.fleet import Reservation
from pulumi_spur_provider.plan.syntax import times
from pulumi_spur_provider.spur import spur_pb2 as pb

from ..host.clock import Clock
from ..spur.wire import invalid


class Reservations:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._all: list[Reservation] = []

    def create(self, request: pb.CreateReservationRequest, known: Collection[str]) -> None:
        try:
            is_now = request.start_time.lower() in ("", "now")
            start = self._clock.date() if is_now else times.moment(times.instant(request.start_time))
        except ValueError as error:
            raise invalid(str(error)) from None
        if not request.duration_minutes:
            raise invalid("a reservation needs a duration")
        if unknown := [name for name in request.nodes if name not in known]:
            raise invalid(f'no node "{unknown[0]}" is registered')
        if any(each.name == request.name for each in self._not_over()):
            raise invalid(f'there is a reservation "{request.name}" already')
        end = start + request.duration_minutes * times.MINUTE
        self._all.append(Reservation(request.name, start, end, frozenset(request.nodes)))

    def listed(self, name: str) -> list[pb.ReservationInfo]:
        return [
            pb.ReservationInfo(
                name=each.name,
                start_time=times.in_iso(each.start),
                end_time=times.in_iso(each.end),
                nodes=",".join(sorted(each.nodes)),
            )
            for each in self._not_over()
            if name in ("", each.name)
        ]

    def within(self, seconds: int) -> dict[str, str]:
        """Map each node that is reserved at some time in the next `seconds` to a reservation's name."""
        end = self._clock.date() + seconds
        return {node: each.name for each in self._not_over() if each.start < end for node in each.nodes}

    def _not_over(self) -> list[Reservation]:
        return [each for each in self._all if each.end > self._clock.date()]
