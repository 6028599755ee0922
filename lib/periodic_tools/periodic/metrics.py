"""A file for node_exporter's textfile collector."""

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from periodic_tools.core.errors import printable
from periodic_tools.core.files import replace_file
from periodic_tools.periodic.plan import Plan
from periodic_tools.periodic.survey import survey


def write_metrics(plan: Plan) -> None:
    registry = CollectorRegistry()

    def gauge(name: str, text: str) -> Gauge:
        return Gauge(f"periodic_part_last_{name}", text, ["part", "frequency"], registry=registry)

    success = gauge("success_timestamp_seconds", "When the part last succeeded; 0 if it never has.")
    duration = gauge("duration_seconds", "How long its last run took.")
    status = gauge("exit_status", "The status of its last run; 0 unless it failed.")
    for standing in survey(plan, plan.parts):
        labels = (printable(standing.part.path), standing.part.folder.frequency.label)
        success.labels(*labels).set(standing.last_success or 0)
        if standing.last:
            status.labels(*labels).set(standing.last.alarm_status)
        if standing.last and not standing.last.end_is_unseen:
            duration.labels(*labels).set(standing.last.duration)
    replace_file(plan.settings.metrics_file, generate_latest(registry))
