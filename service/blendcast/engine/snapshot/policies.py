"""Settings as they are stored beside snapshots."""

import json
from collections.abc import Sequence

from pydantic import TypeAdapter, ValidationError

from blendcast.engine.policy import Policy
from blendcast.engine.snapshot.format import StateError


def dump_policies(policies: Sequence[Policy]) -> str:
    """Return `policies` as JSON with every default spelled out, so that later defaults cannot change them."""
    return json.dumps([policy.model_dump(mode="json") for policy in policies], separators=(",", ":"))


def parse_policies(text: str) -> list[Policy]:
    """Return the policies in `text`, which `dump_policies` of this or an earlier release wrote."""
    try:
        return TypeAdapter(list[Policy]).validate_json(text)
    except ValidationError as error:
        cause = error.errors()[0]["msg"]
        raise StateError(
            f"this release does not know the stored settings ({cause}); upgrade Blendcast"
        ) from error
