"""Past these, input is rejected. Each is per record or per stream, so no stream affects another."""

from blendcast.engine.events import InvalidEventError, Reason
from blendcast.learning.learner import MAX_EXPERTS as MAX_EXPERTS
from blendcast.learning.learner import MAX_LEVELS as MAX_LEVELS

MAX_RECORD_BYTES = 4 * 1024 * 1024
MAX_NESTING = 256
MAX_NAME_LENGTH = 256
MAX_HORIZONS = 1000


def check_name(field_name: str, name: str) -> None:
    """Raise `InvalidEventError` unless `name` is valid as the field `field_name` of an event."""
    if not name:
        raise InvalidEventError(Reason.BAD_EVENT, f"the {field_name} is empty; give it a name")
    if len(name) > MAX_NAME_LENGTH:
        message = f"the {field_name} has {len(name)} characters; use at most {MAX_NAME_LENGTH}"
        raise InvalidEventError(Reason.LIMIT, message)
    try:
        name.encode()
    except UnicodeEncodeError:
        raise InvalidEventError(
            Reason.BAD_EVENT, f"the {field_name} {name!a:.60} is not valid Unicode"
        ) from None
