"""What a worker tells Prometheus and its supervisor: /metrics, /healthz and /readyz."""

from blendcast.metrics.monitor import Monitor, PartitionMonitor
from blendcast.metrics.server import serving
from blendcast.metrics.survey import Survey

__all__ = ["Monitor", "PartitionMonitor", "Survey", "serving"]
