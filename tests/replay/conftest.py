import signal
import sys

import pytest

from blendcast.cli import main


@pytest.fixture
def run_replay(tmp_path, monkeypatch, capsys):
    """Run `blendcast replay` in an empty directory. Return its output, or raise SystemExit."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["blendcast", "replay", *map(str, arguments)])
        try:
            main()
        except SystemExit as system_exit:
            if system_exit.code:
                raise
        return capsys.readouterr().out

    sigterm_handler = signal.getsignal(signal.SIGTERM)
    yield run
    signal.signal(signal.SIGTERM, sigterm_handler)
