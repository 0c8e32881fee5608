"""What long commands say while they work."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def word_on_compiling() -> Iterator[None]:
    from numba.core import event

    class Announcer(event.Listener):  # type: ignore[misc]
        said = False

        def on_start(self, _: object) -> None:
            if not self.said:
                self.said = True
                print("Compiling for this machine. That takes a few seconds, once.", file=sys.stderr)

        def on_end(self, _: object) -> None:
            pass

    with event.install_listener("numba:compile", Announcer()):
        yield


@contextmanager
def progress_line() -> Iterator[Callable[[str, float], None]]:
    """Silent on short runs. Then a line that is rewritten on a terminal, or one now and then in a log."""
    on_terminal = sys.stderr.isatty()
    wipe, pause = ("\r\x1b[K", 0.2) if on_terminal else ("", 10.0)
    due, lock = time.monotonic() + max(pause, 2.0), threading.Lock()

    def show(stage: str, share: float) -> None:
        nonlocal due
        with lock:
            if time.monotonic() >= due:
                due = time.monotonic() + pause
                print(
                    f"{wipe}{stage}: {share:.0%}",
                    end="" if on_terminal else "\n",
                    file=sys.stderr,
                    flush=True,
                )

    try:
        yield show
    finally:
        print(wipe, end="", file=sys.stderr, flush=True)
