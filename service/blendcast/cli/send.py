"""`blendcast send`: publishes a recording or a table."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from blendcast.cli import options
from blendcast.cli.table_options import takes_table_options
from blendcast.cli.terminal import progress_line
from blendcast.errors import printable
from blendcast.tables.options import TableOptions


@takes_table_options
def send(
    file: Annotated[Path, Argument(metavar="FILE", help="A recording, a table or a hubverse folder.")],
    *,
    config: options.Config = None,
    bootstrap: options.Bootstrap = None,
    history: Annotated[bool, Option("--history", help="Train the service, and publish no blends.")] = False,
    table: TableOptions,
) -> None:
    """Publish a recording or a table to the input topic, keyed by stream and in order."""
    import asyncio

    from blendcast.ingest.files import read_chunks
    from blendcast.kafka.event_producer import open_event_producer
    from blendcast.settings import load_settings

    kafka = load_settings(config, kafka={"bootstrap": bootstrap}).kafka
    chunks, notes = read_chunks(file, table, history=history)
    for note in notes:
        print(printable(note), file=sys.stderr)

    async def publish() -> None:
        first_problem, problems = "", 0
        with progress_line() as progress:
            async with open_event_producer(kafka) as event_producer:
                for chunk in chunks:
                    await event_producer.send(chunk.records)
                    first_problem = first_problem or "".join(chunk.problems[:1])
                    problems += len(chunk.problems)
                    progress("Sending", chunk.progress)
        print(f"Sent {event_producer.acknowledged_count:,} records to {kafka.input_topic}.")
        if problems:
            consequence = "were left out" if history else f"will be in {kafka.rejected_topic}"
            print(
                printable(f"Faulty events ({problems:,}) {consequence}. The first is {first_problem}"),
                file=sys.stderr,
            )

    asyncio.run(publish())
