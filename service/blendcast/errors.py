"""Errors that a user or an operator can fix, as opposed to bugs in Blendcast."""


class BlendcastError(Exception):
    """An invalid setting, file or connection.

    `message` names the cause and `hint` the fix. `str(error)` joins them on one line.
    """

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(f"{message}; {hint}" if hint else message)
        self.message = message
        self.hint = hint


class RetriableKafkaError(BlendcastError):
    """The cluster is unreachable, or a request failed in a way that a retry may fix."""


class AuthorizationError(BlendcastError):
    """The principal lacks an ACL. `action` completes the sentence "not allowed to ..."."""

    def __init__(self, action: str) -> None:
        super().__init__(f"not allowed to {action}", "see the ACLs in docs/security.md")


class OffsetOutOfRangeError(BlendcastError):
    """A partition does not contain the requested offset."""


class TopicError(BlendcastError):
    """A topic is missing, or is configured in a way that would lose data."""


class StateMismatchError(BlendcastError):
    """The stored state does not match the settings or the topics of this service."""


def printable(text: str) -> str:
    """Escape the control characters in `text`, so that a terminal does not interpret them."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
