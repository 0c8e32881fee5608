"""`blendcast repartition`: more partitions, or another partitioner, with the weights kept."""

import time
from typing import Annotated, Literal

from typer import Option, confirm

from blendcast.cli import options
from blendcast.cli.terminal import progress_line, word_on_compiling
from blendcast.errors import BlendcastError


def repartition(
    config: options.Config = None,
    bootstrap: options.Bootstrap = None,
    partitions: Annotated[
        int | None, Option(min=1, metavar="N", help="The new count [default: the input topic's].")
    ] = None,
    partitioner: Annotated[Literal["murmur2", "crc32"] | None, Option(help="How keys are hashed.")] = None,
    wait: Annotated[
        str, Option(metavar="TIME", help="For running producers to change over; 0s if they are stopped.")
    ] = "5m",
    force_resume: Annotated[bool, Option("--force-resume", help="Go on although input has expired.")] = False,
    yes: Annotated[bool, Option("--yes", help="Do not ask first.")] = False,
) -> None:
    """Move to more partitions, with the weights kept. Stop the workers first."""
    import asyncio

    from blendcast.admin import repartition
    from blendcast.engine import parse_duration
    from blendcast.settings import load_settings

    try:
        seconds = 0.0 if wait == "0" else parse_duration(wait) / 1000
    except ValueError as error:
        raise BlendcastError(f"--wait: {error}") from None
    settings = load_settings(config, kafka={"bootstrap": bootstrap})
    kafka = settings.kafka
    before, after = asyncio.run(repartition.plan_move(kafka, partitions, partitioner))
    if before == after:
        print(f"The weights already lie in {after}. --partitions N moves them to more.")
        return
    print(f"Moving {kafka.input_topic} from {before} to {after}.")
    print(f"Every producer must key its records by stream, and hash the keys with {after.partitioner}.")
    if not yes:
        confirm("Partitions cannot be taken away again (--yes skips the question). Go on?", abort=True)
    asyncio.run(repartition.add_partitions(kafka, after.partition_count))
    if seconds:
        print(
            f"Waiting {wait} for running producers to change over. If there are none, use --wait 0s.",
            flush=True,
        )
        time.sleep(seconds)
    with word_on_compiling(), progress_line() as progress:
        moved = asyncio.run(
            repartition.move_state(kafka, after, settings.policies, progress, force=force_resume)
        )
    print(f"Moved {moved.stream_count:,} streams, and processed {moved.record_count:,} unread records.")
    changed = f', with partitioner = "{after.partitioner}"' if after.partitioner != kafka.partitioner else ""
    print(f"Start the workers again{changed}.")
