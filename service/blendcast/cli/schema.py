"""`blendcast schema`: the events' JSON Schema."""

from typing import Annotated, Literal

from typer import Argument

from blendcast.cli.printing import print_json


def schema(
    topic: Annotated[Literal["events", "blends", "rejected"], Argument(help="Which topic's.")] = "events",
) -> None:
    """Print the JSON Schema of events, blends or rejections."""
    from blendcast.admin.schema import schema_of

    print_json(schema_of(topic))
