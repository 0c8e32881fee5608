"""`blendcast replay --verify`."""

from pathlib import Path

from blendcast.cli.printing import print_json
from blendcast.cli.terminal import progress_line, word_on_compiling
from blendcast.errors import BlendcastError
lazy from blendcast.replay.job import Job
lazy from blendcast.replay.recording_replay import open_output_files
lazy from blendcast.replay.verify import verify_recording


def run_verification(file: Path, out: Path | None, *, as_json: bool) -> None:
    """Verify the recording `file`, write its replayed blends to `out`, and print the result."""
    Job(rules={}, out=out).check(file)
    with (
        word_on_compiling(),
        progress_line() as report_progress,
        open_output_files(out, None) as write_output,
    ):
        result = verify_recording(file, write_output, report_progress)
    equal_count = result.blends.total()
    if as_json:
        print_json({"verified": not result.difference, **vars(result)})
    if result.difference:
        raise BlendcastError(f"after {equal_count:,} equal blends, {file} differs at {result.difference}")
    if not as_json:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in result.blends.most_common())
        print(f"Verified: {result.events:,} events gave the {equal_count:,} live blends, bit for bit.")
        print(f"  By reason: {reasons}." if reasons else "  The range has no blends to compare.")
        if result.unread:
            print(f"  No worker had read the last {result.unread:,} events, so they are left out.")
