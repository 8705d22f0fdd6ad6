"""What /metrics tells Prometheus. The counters are the process's; the rest is read from the server when asked."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily

from meterlake.core.clock import SECOND

if TYPE_CHECKING:
    from meterlake.service.app_state import AppState

_COUNTED = CollectorRegistry()
REQUESTS = Counter("meterlake_requests", "HTTP requests.", ["method", "route", "status"], registry=_COUNTED)
ROWS = Counter("meterlake_rows", "Rows spooled, by what becomes of them.", ["channel", "outcome"], registry=_COUNTED)
REFUSALS = Counter("meterlake_stream_refusals", "What streams refused.", ["stream", "reason"], registry=_COUNTED)
FAILED_BUILDS = Counter("meterlake_failed_builds", "Builds that failed.", registry=_COUNTED)
BUILD_SECONDS = Histogram(
    "meterlake_build_seconds",
    "How long the builds took that had something to take in.",
    buckets=(0.5, 1, 2, 5, 15, 30, 60, 300, 1800),
    registry=_COUNTED,
)
_FAILING = (
    "SELECT check_name, bool_or(blocking) AS blocking, count(*) FILTER (NOT passed) AS days FROM checks GROUP BY 1"
)


class _Gauges:
    def __init__(self, app_state: "AppState") -> None:
        self._app_state = app_state

    def collect(self) -> Iterator[GaugeMetricFamily]:
        app_state = self._app_state
        snapshot, segments = app_state.snapshot, app_state.segments
        for name, about, value in (
            ("healthy", "1 while /health answers 200.", app_state.is_healthy),
            ("lag_seconds", "How long the oldest message in the spool has waited for the lake.", segments.lag()),
            ("spool_bytes", "What the spool holds.", segments.held),
            ("spool_limit_bytes", "What it may hold.", segments.limit),
            ("lake_version", "The newest version that this server has seen.", snapshot.version),
            ("published_timestamp_seconds", "When that was published.", snapshot.published_at / SECOND),
        ):
            yield GaugeMetricFamily(f"meterlake_{name}", about, value)
        rows = GaugeMetricFamily("meterlake_table_rows", "The rows of each stored table.", labels=["table"])
        for name in sorted(snapshot.tables.keys() - set(snapshot.state.retired)):
            rows.add_metric([name], snapshot.tables[name].rows)
        about = "On how many days each check fails; 1 for one that is not daily."
        failing = GaugeMetricFamily("meterlake_failing_checks", about, labels=["check", "blocking"])
        for check in app_state.rows(_FAILING):
            failing.add_metric([check["check_name"], str(check["blocking"]).lower()], check["days"])
        yield from (rows, failing)


def text(app_state: "AppState") -> bytes:
    return generate_latest(_COUNTED) + generate_latest(_Gauges(app_state))
