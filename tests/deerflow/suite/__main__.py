"""Run DeerFlow's tests in its own environment, print the count, and fail on any surprise."""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import click

from tests.deerflow.gateway import BACKEND, PROJECT, deerflow_environment, deerflow_python
from tests.deerflow.suite.differences import DIFFERENCES, FILES, PASSED, difference_of, heading_of, surprise


def run_pytest(tests, *options):
    """In an empty folder, so that nothing is written into DeerFlow's checkout."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        environment = deerflow_environment(folder, {})
        del environment["DEER_FLOW_CONFIG_PATH"], environment["DEER_FLOW_EXTENSIONS_CONFIG_PATH"]
        environment["PYTHONPATH"] = os.pathsep.join([str(PROJECT), BACKEND])  # Each has a folder named tests.
        environment["DEER_FLOW_TEST_REDIS_URL"] = "none"  # Or collection looks for a Redis on this machine.
        command = [
            *(
                deerflow_python(),
                "-m",
                "pytest",
                "-q",
                "--tb=short",
                "--no-summary",
                "-p",
                "no:cacheprovider",
            ),
            *("-m", "not live and not integration", "-p", "tests.deerflow.suite.plugin"),
            *(
                f"--outcomes={folder / 'outcomes'}",
                *options,
                *(Path(BACKEND, "tests", test) for test in tests),
            ),
        ]
        exit_code = subprocess.run(command, cwd=folder, env=environment, stdout=sys.stderr).returncode
        if exit_code not in (0, 1) or not (folder / "outcomes").exists():
            raise click.ClickException(f"pytest did not finish: its exit code is {exit_code}")
        return [json.loads(line) for line in (folder / "outcomes").read_text().splitlines()]


def with_second_tries(results, options):
    """Some tests give a write 0.1 s, which is ample for a dictionary and not for a busy disk."""
    failed = [r["test"] for r in results if r["outcome"] == "failed" and not difference_of(r["test"])]
    again = {result["test"]: result for result in run_pytest(failed, *options)} if failed else {}
    for test, result in again.items():
        click.echo(f"{test} failed at first, and at a second try it {result['outcome']}")
    return [again.get(result["test"], result) for result in results]


@click.command()
@click.argument("files", nargs=-1)
@click.option("--kafka", metavar="HOST:PORT", help="Keep the logs on this broker, and not in folders.")
@click.option("--outcomes", type=click.File("w"), help="Also write how each test ended, as JSON.")
def main(files, kafka, outcomes):
    """Run FILES of DeerFlow's tests/ folder, or all that differences.toml names."""
    if not BACKEND:
        raise click.UsageError("DEERFLOW_BACKEND does not name DeerFlow's backend/")
    files, options = files or FILES, [f"--kafka={kafka}"] if kafka else []
    results = with_second_tries(run_pytest(files, *options), options)
    if outcomes:
        json.dump(results, outcomes)
    surprises = [(result, fault) for result in results if (fault := surprise(result))]

    listed = [(test, entry) for entry in DIFFERENCES for test in entry.tests if test.split("::")[0] in files]
    found = {result["test"].partition("[")[0] for result in results}
    surprises += [({"test": test, "report": ""}, "was not found") for test, _ in listed if test not in found]
    waived = [test for test, entry in listed if entry.passes_without_receipts and test in found]
    again = run_pytest(waived, "--waive-receipts", *options) if waived else []
    surprises += [(result, "fails without receipts too") for result in again if result["outcome"] != "passed"]

    counts = Counter(map(heading_of, results))
    for heading in (PASSED, *(entry.reason for entry in DIFFERENCES)):
        click.echo(f"{counts[heading]:5}  {heading}")
    click.echo(f"{counts[None]:5}  Not counted: called no store, were skipped, or are named below")
    click.echo(
        f"{sum(result['outcome'] == 'passed' for result in again):5}  Passed with require_receipt=False"
    )
    for result, fault in surprises:
        click.echo(f"\n{result['test']} {fault}\n{result['report']}")
    sys.exit(bool(surprises))


if __name__ == "__main__":
    main()
