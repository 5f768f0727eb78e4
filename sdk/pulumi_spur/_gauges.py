"""Gauges in Prometheus' text format."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.metrics_core import GaugeMetricFamily
from prometheus_client.registry import Collector

from pulumi_spur_provider.engine.plain_text import plain


@dataclass(frozen=True)
class Gauge:
    """A metric's name, its help text and the names of its labels."""

    name: str
    help: str
    labels: tuple[str, ...] = ()


class Readings(Collector):
    """The values of some gauges at one moment."""

    def __init__(self) -> None:
        self._values: dict[Gauge, dict[tuple[str, ...], float]] = {}

    def add(self, gauge: Gauge, labels: Iterable[str], value: float | None) -> None:
        """Add to a series, which starts at 0. A value of None is not known or does not apply, and makes no series."""
        if value is not None:
            series, key = self._values.setdefault(gauge, {}), tuple(map(plain, labels))
            series[key] = series.get(key, 0) + value

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Yield each gauge that has a series, as prometheus-client asks."""
        for gauge, series in self._values.items():
            family = GaugeMetricFamily(gauge.name, gauge.help, labels=gauge.labels)
            for labels, value in sorted(series.items()):
                family.add_metric(labels, value)
            yield family

    def render(self) -> bytes:
        """Return the text, which is UTF-8 in any locale."""
        registry = CollectorRegistry()
        registry.register(self)
        return generate_latest(registry)
