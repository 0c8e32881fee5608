"""`blendcast doctor`: checks the connection, topics, permissions and partitioning."""

from typer import Exit

from blendcast.cli import options
from blendcast.cli.printing import print_json, print_lines
from blendcast.errors import BlendcastError


def doctor(
    config: options.Config = None, bootstrap: options.Bootstrap = None, as_json: options.AsJson = False
) -> None:
    """Check the setup and name each fix. It covers the connection, topics, rights and partitioning."""
    import asyncio

    from blendcast.admin.doctor import Finding, run_checks
    from blendcast.settings import load_settings

    try:
        findings = asyncio.run(run_checks(load_settings(config, kafka={"bootstrap": bootstrap})))
    except BlendcastError as error:
        findings = [Finding.from_error("settings", error)]
    is_ok = all(finding.status != "problem" for finding in findings)
    if as_json:
        print_json({"ok": is_ok, "checks": findings})
    else:
        for finding in findings:
            status = finding.status if finding.status == "ok" else finding.status.upper()
            print_lines([f"{status:8}{finding.check:14}{finding.message}"])
            print_lines([f"{'':8}{'  fix':14}{finding.fix}"] if finding.fix else [])
    raise Exit(0 if is_ok else 1)
