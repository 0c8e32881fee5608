"""`blendcast demo`."""

from typing import Annotated

from typer import Option

from blendcast.errors import BlendcastError


def demo(
    seconds: Annotated[float | None, Option(min=0, metavar="N", help="Stop after this much traffic.")] = None,
    metrics_port: Annotated[int | None, Option(metavar="N", help="Port of /metrics [default: any].")] = None,
    traffic_only: Annotated[
        bool, Option("--traffic-only", help="Only send traffic, to your own Kafka.")
    ] = False,
    bootstrap: Annotated[str | None, Option(metavar="HOST:PORT", help="Kafka, for --traffic-only.")] = None,
) -> None:
    """Start a private Kafka, a worker and generated traffic, and show weights and regret moving."""
    from blendcast.demo import show
    from blendcast.settings import load_settings

    if traffic_only:
        show.run_traffic(load_settings(kafka={"bootstrap": bootstrap}).kafka, seconds)
    elif bootstrap:
        raise BlendcastError("the demo starts its own Kafka; add --traffic-only to send its traffic to yours")
    else:
        show.run_demo(seconds, metrics_port)
