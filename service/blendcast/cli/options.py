"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Config = Annotated[Path | None, Option("--config", metavar="FILE", help="Settings, in TOML.")]
Bootstrap = Annotated[
    str | None, Option(metavar="HOST:PORT", help="Kafka brokers [default: localhost:9092].")
]
Rule = Annotated[str | None, Option(metavar="NAME", help="How weights are learned; see docs/rules.md.")]
Loss = Annotated[
    str | None, Option(metavar="NAME", help="square (default), absolute, percentage, pinball or log.")
]
Eta = Annotated[float | None, Option(help="A fixed learning rate. Without it, rules tune themselves.")]
LossBound = Annotated[float | None, Option(help="The largest loss expected. Prod needs it with --eta.")]
Relearn = Annotated[
    bool, Option("--relearn", help="Start weights afresh where the rule or loss differs from the stored one.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
