"""`blendcast serve`: one worker."""

import gc
import signal
from typing import Annotated

from typer import Option

from blendcast.cli import options


def serve(
    config: options.Config = None,
    bootstrap: options.Bootstrap = None,
    metrics_port: Annotated[int | None, Option(metavar="N", help="Port of /metrics [default: 9464].")] = None,
    rule: options.Rule = None,
    loss: options.Loss = None,
    eta: options.Eta = None,
    loss_bound: options.LossBound = None,
    relearn: options.Relearn = False,
    force_resume: Annotated[
        bool, Option("--force-resume", help="Go on although input or state is gone; see docs/operations.md.")
    ] = False,
) -> None:
    """Run one worker. More workers share the partitions through the consumer group."""
    import asyncio

    from blendcast.logs import start_logging
    from blendcast.settings import load_settings

    settings = load_settings(
        config,
        kafka={"bootstrap": bootstrap},
        metrics={"port": metrics_port},
        defaults={"rule": rule, "loss": loss, "eta": eta, "loss_bound": loss_bound},
    )
    start_logging(settings.worker.log_level)

    from blendcast.worker import manager

    async def serve_until_signalled() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await manager.serve(settings, stop, relearn=relearn, force_resume=force_resume)

    # The engine makes no cycles, and a full collection over a million streams takes seconds.
    gc.freeze()
    asyncio.run(serve_until_signalled())
