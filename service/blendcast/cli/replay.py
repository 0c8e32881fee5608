"""`blendcast replay`: runs a recording or a table, and prints scores."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
lazy import msgspec

from blendcast.cli import options
from blendcast.cli.printing import print_lines
from blendcast.cli.table_options import takes_table_options
from blendcast.cli.terminal import progress_line, word_on_compiling
from blendcast.cli.verify import run_verification
from blendcast.errors import BlendcastError
from blendcast.tables.options import TableOptions
lazy from blendcast.replay.job import Job
lazy from blendcast.replay.runner import run_replay
lazy from blendcast.replay.summary import format_summary
lazy from blendcast.replay.variants import choose_policy_loader, resolve_rules
lazy from blendcast.report.page import write_report
lazy from blendcast.settings import load_settings


def _path_option(help: str, metavar: str = "FILE") -> Any:
    return Option(metavar=metavar, help=help)


@takes_table_options
def replay(
    file: Annotated[Path, Argument(metavar="FILE", help="A recording, a table or a hub's directory.")],
    *,
    config: options.Config = None,
    rule: Annotated[str | None, Option(metavar="A,B", help="The rule, or several to compare.")] = None,
    loss: options.Loss = None,
    eta: options.Eta = None,
    loss_bound: options.LossBound = None,
    intervals: Annotated[
        str | None, Option(metavar="80,95", help="Add prediction intervals with these coverages, in percent.")
    ] = None,
    out: Annotated[
        Path | None, _path_option("Write the first rule's blends: .jsonl, .csv or .parquet.")
    ] = None,
    weights_out: Annotated[Path | None, _path_option("Write its weights: .csv or .parquet.")] = None,
    hub_out: Annotated[
        Path | None, _path_option("Write a hub's blends as this model's output.", "DIR")
    ] = None,
    report: Annotated[
        Path | None, _path_option("Write a page of charts that works offline.", "FILE.html")
    ] = None,
    chart: Annotated[
        list[str] | None,
        Option(metavar="STREAM*", help="The streams to chart [default: the worst, the best and between]."),
    ] = None,
    as_json: options.AsJson = False,
    drop_each: Annotated[
        bool | None, Option(help="Replay without each expert in turn [default: for small inputs].")
    ] = None,
    strict: Annotated[bool, Option("--strict", help="Stop at the first rejection.")] = False,
    load_state: Annotated[Path | None, _path_option("Continue from a saved state.")] = None,
    save_state: Annotated[Path | None, _path_option("Save the state at the end.")] = None,
    relearn: options.Relearn = False,
    verify: Annotated[bool, Option("--verify", help="Check a recording against its live blends.")] = False,
    table: TableOptions,
) -> None:
    """Run a recording or a table without a broker, and score the blends."""
    overrides = {
        "loss": loss,
        "eta": eta,
        "loss_bound": loss_bound,
        "intervals": intervals.split(",") if intervals else None,
    }
    if verify:
        paths = config, weights_out, hub_out, report, load_state, save_state
        if any(
            (*paths, *overrides.values(), rule, chart, drop_each, strict, relearn, table != TableOptions())
        ):
            raise BlendcastError(
                "--verify uses the recording's own settings and state; add only --out or --json"
            )
        run_verification(file, out, as_json=as_json)
        return
    if chart and not report:
        raise BlendcastError("--chart chooses the streams of a report; add --report FILE.html")

    load_policies = choose_policy_loader(
        None if config else file, lambda defaults: load_settings(config, defaults=defaults).policies
    )
    with word_on_compiling(), progress_line() as report_progress:
        job = Job(
            rules=resolve_rules(rule, overrides, load_policies),
            table=table,
            config=config,
            strict=strict,
            drop_each=drop_each,
            out=out,
            weights_out=weights_out,
            hub_out=hub_out,
            report=report,
            load_state=load_state,
            save_state=save_state,
            relearn=relearn,
            report_progress=report_progress,
        )
        result = run_replay(file, job)
        if report:
            report_progress("Drawing the report", 0.0)
            write_report(result, report, chart or ())
    if as_json:
        sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(result.to_json())) + b"\n")
    else:
        print_lines(format_summary(result).split("\n"))
