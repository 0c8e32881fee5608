"""The JSON Schema of what each topic holds, made from the types that read and write it."""

from typing import Any

import msgspec

from blendcast.engine import MAX_EXPERTS, MAX_NAME_LENGTH, Blend, Event
from blendcast.kafka.rejections import Rejected

_TYPES: dict[str, Any] = {"events": Event | list[Event], "blends": Blend, "rejected": Rejected}
_NAME = {"minLength": 1, "maxLength": MAX_NAME_LENGTH}


def schema_of(topic: str) -> dict[str, Any]:
    schema = msgspec.json.schema(_TYPES[topic])
    if topic == "events":
        _add_limits(schema["$defs"])
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"Blendcast {topic}",
        **schema,
    }


def _add_limits(events: dict[str, Any]) -> None:
    """The engine checks these itself, for the sake of its messages, so the types do not state them."""
    for event in events.values():
        for field in event["properties"].keys() & {"stream", "round", "expert", "horizon"}:
            event["properties"][field] |= _NAME
        event["properties"]["time"] = {
            "description": "In a recording, when the broker received it: ISO 8601 or epoch milliseconds."
        }
    # The type has this field only so that the engine can explain its rejection.
    events["Outcome"]["properties"]["horizon"] = {
        "type": "null",
        "description": "Omit it: an outcome settles every horizon of its round.",
    }
    events["Prediction"]["properties"]["values"] |= {"maxProperties": MAX_EXPERTS, "propertyNames": _NAME}
    events["Prediction"]["anyOf"] = [
        {"required": ["expert", "value"], "properties": {"expert": {"type": "string"}}},
        {
            "required": ["values"],
            "properties": {"values": {"type": "object", "minProperties": 1}, "expert": {"type": "null"}},
            "not": {"required": ["value"]},
        },
    ]
