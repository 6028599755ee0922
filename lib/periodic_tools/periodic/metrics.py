"""A file for node_exporter's textfile collector."""

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from periodic_tools.core.durable import replace_file
from periodic_tools.core.errors import printable
from periodic_tools.periodic.plan import Plan
from periodic_tools.periodic.status import survey


def write_metrics(plan: Plan) -> None:
    registry = CollectorRegistry()
    success, duration, status = (
        Gauge(f"periodic_part_last_{name}", text, ["part", "frequency"], registry=registry)
        for name, text in (
            ("success_timestamp_seconds", "When the part last succeeded; 0 if it never has."),
            ("duration_seconds", "How long its last attempt took."),
            ("exit_status", "The status of its last attempt."),
        )
    )
    for row in survey(plan):
        labels = printable(row.part.path), row.part.folder.frequency
        success.labels(*labels).set(row.last_success or 0)
        if row.last:
            duration.labels(*labels).set(row.last.duration)
            status.labels(*labels).set(row.last.status)
    replace_file(plan.settings.metrics_file, generate_latest(registry))
