"""Each function here declares one command's options and help, and returns its exit status.

Each has one import, of its module in `envlock.commands`, so that no command pays for another.
"""

import sys
from typing import TYPE_CHECKING, Annotated

from envlock.cli.options import (
    PROBING,
    SHARED,
    Text,
    choose_format,
    fact_names,
    finding_ids,
    fleet_flags,
    format_option,
    subcommand,
)
from envlock.cli.output import describe_failure, emit, say, style_for, wants_colour, write
from envlock.cli.parsing import Argument, Option
from envlock.model.errors import InputError
from envlock.render import EXPORTS, FLEET_RENDERERS, RESULT_RENDERERS

if TYPE_CHECKING:
    from envlock.project.options import Options

_RUN_FORMATS = ("json", "markdown", "text", "junit")


@subcommand(*SHARED, formats=RESULT_RENDERERS)
def check(options: "Options", format: str, output: Text, all_packages: bool) -> int:
    """Probe this machine, run kernels on it, and judge it.

    It is judged against the built-in rules, the project's matrix and its lock.
    """
    from envlock.commands.check import run_check

    return write(run_check(options, format, style_for(output, all_packages)), output)


@subcommand(*SHARED, formats=["markdown", "json"])
def report(options: "Options", format: str, output: Text, all_packages: bool) -> int:
    """Check, and write Markdown to paste on an issue.

    It holds no user or host name, UUID or credential, and exits 0 whatever the verdict.
    """
    from envlock.commands.check import run_report

    write(run_report(options, format, style_for(output, all_packages)), output)
    return 0


@subcommand(*SHARED, without=["source", "machine"], depth="facts", formats=RESULT_RENDERERS)
def fit(
    options: "Options",
    format: str,
    output: Text,
    all_packages: bool,
    path: Annotated[
        str,
        Argument(
            metavar="[PATH]", help="A project's folder, or one file. Default: the current folder."
        ),
    ] = ".",
    sources: Annotated[
        list[str] | None,
        Option("--from", metavar="FILE|DIR|-", help="A report, or a folder of them. Repeats."),
    ] = None,
    gpus: Annotated[
        list[str] | None,
        Option("--gpu", metavar="NAME", help="A card, such as 'RTX 5090'. Repeats."),
    ] = None,
) -> int:
    """Say whether a project's dependency files fit a machine, and propose a stack that does.

    Nothing is installed or run. `--python` also takes a version, such as 3.10.
    """
    from envlock.commands.fit import run_fit

    style = style_for(output, all_packages)
    return write(run_fit(options, path, sources or (), gpus or (), format, style), output)


@subcommand(*SHARED, without=["no_lock"])
def lock(
    options: "Options",
    output: Text,
    force: Annotated[
        bool, Option("--force", help="Write it even if the verdict is not a pass.")
    ] = False,
) -> int:
    """Write envlock.lock, which pins this setup.

    `--match` is stored in it, as the default for `check`. `--machine NAME` adds or replaces one
    named machine, and keeps the others. After a merge conflict, it keeps those of both sides.
    """
    from envlock.commands.lock import run_lock

    return write(run_lock(options, output, force))


@subcommand(*PROBING, depth="facts")
def init(
    options: "Options",
    add_tested: Annotated[
        bool, Option("--add-tested", help="Add this machine, or --from, as a tested row.")
    ] = False,
    list_ready: Annotated[bool, Option("--list", help="List the ready matrices.")] = False,
    force: Annotated[
        bool, Option("--force", help="Add the row even if it is rejected, or its run failed.")
    ] = False,
    date: Annotated[
        Text, Option("--date", metavar="YYYY-MM-DD", help="The day of the added row's run.")
    ] = None,
    link: Annotated[
        Text, Option("--link", metavar="URL", help="The run or issue that shows the added row.")
    ] = None,
    output: Text = None,
) -> int:
    """Write a first envlock.toml, from this machine or from `--matrix NAME`."""
    from envlock.commands.init import add_row, first_matrix, list_matrices

    if list_ready:
        return write(list_matrices())
    if add_tested:
        return write(add_row(options, output, force, date, link))
    if date is not None or link is not None:
        raise InputError("--date and --link describe a tested row", fix="add --add-tested")
    return write(first_matrix(options, output, force))


@subcommand(*PROBING, depth="facts", formats=["text", "json"])
def facts(
    options: "Options",
    format: str,
    output: Text,
    names: Annotated[list[str] | None, Argument(metavar="[NAME]...", completes=fact_names)] = None,
) -> int:
    """Print facts, for scripts and for writing a matrix.

    One NAME prints its bare value, a line for each device. An unknown one exits 3. With no NAME,
    `--format json` prints a snapshot that `--from` reads.
    """
    from envlock.commands.facts import run_facts

    return write(run_facts(options, names or (), format), output)


@subcommand(formats=["text", "json"])
def inspect(
    files: Annotated[list[str], Argument(metavar="FILE...")],
    format: str,
    output: Text,
) -> int:
    """List the GPU code and the library needs inside compiled files.

    It reads ELF and PE files, static archives, cubins, fat binaries, PTX and wheels, and never
    loads or runs them.
    """
    from envlock.commands.inspect import run_inspect

    return write(run_inspect(files, format), output)


# OpenCL's error numbers are negative, and would pass for options.
@subcommand(settings={"ignore_unknown_options": True})
def explain(
    words: Annotated[
        list[str] | None,
        Argument(
            metavar="ID-OR-ERROR",
            completes=finding_ids,
            help="A finding id; an error's name, number or text; or - to read the text from stdin.",
        ),
    ] = None,
) -> int:
    """Say what a finding or an error message means, and what to do.

    With no argument, list the findings.
    """
    from envlock.commands.explain import run_explain

    return write(run_explain(words))


@subcommand(*PROBING, "match", without=["source", "machine"], formats=["text", "markdown", "json"])
def diff(
    options: "Options",
    format: str,
    output: Text,
    a: Annotated[str, Argument(metavar="A", help="A lock, report, run or pasted text.")],
    b: Annotated[Text, Argument(metavar="[B]", help="Another. Default: this machine.")] = None,
    machines: Annotated[
        list[str] | None,
        Option(
            "--machine",
            metavar="NAME",
            help="One of a lock's machines. Default: the nearest. A second is B's, or A's other.",
        ),
    ] = None,
) -> int:
    """Show what differs between two setups, and what each difference can do.

    Exits 1 if a difference reaches `--match`, which defaults to A's own or `results`; else 0.
    """
    from envlock.commands.diff import run_diff

    return write(run_diff(options, a, b, format, machines or ()), output)


@subcommand("matrix", "lock", "source", "machine")
def export(
    options: "Options",
    kind: Annotated[
        str,
        Argument(metavar="KIND", help=f"One of {', '.join(EXPORTS)}.", completes=lambda: EXPORTS),
    ],
    output: Text,
) -> int:
    """Write the lock as files that rebuild it, the matrix as a table, or a reporter.

    `reporter` is one file that prints `envlock report` on a Python with nothing installed.
    `--from` takes a report in place of the lock. Of several machines, `--machine` names one.
    """
    from envlock.commands.export import run_export

    return write(run_export(options, kind, output), output)


@subcommand(*SHARED, without=["source"], settings={"allow_interspersed_args": False})
def run(
    options: "Options",
    argv: Annotated[list[str], Argument(metavar="-- COMMAND...")],
    format: Annotated[Text, format_option(_RUN_FORMATS)] = None,
    output: Text = None,
    record: Annotated[
        Text,
        Option(
            "--record",
            metavar="FILE",
            help="Stay beside the command, record the run, and explain a failure.",
        ),
    ] = None,
) -> int:
    """Check, and on a pass become the command.

    Otherwise the command never starts and the exit status is 125; ENVLOCK_WARN_ONLY=1 starts it
    anyway. `-o` saves the result, as JSON unless `--format` or the file's name says otherwise.
    """
    from envlock.commands.run import check_for, find_program, go_unrecorded, hold_back, start

    colour, recorder = wants_colour(sys.stderr), None
    try:
        program = find_program(argv[0])
    except Exception:
        go_unrecorded(record, argv)
        raise
    try:
        format = choose_format(format, output, _RUN_FORMATS)
        checked = check_for([program, *argv[1:]], options)
        status = write(checked.reply(None if output is None else format, colour), output)
        recorder = None if record is None else checked.recorder(record, argv, say, colour)
    except Exception as error:
        # Bad input holds the command back too: exit 2 could be mistaken for the command's own.
        status = describe_failure(error)
        go_unrecorded(record, argv)
    if status and (status := write(hold_back(argv[0]))):
        if recorder:
            recorder.hold_back(status)
        return status
    if recorder:
        return recorder.run(program)
    if record is not None:
        say("warning: the run is not recorded, because of the error above")
    return start(program, argv)


@subcommand(*SHARED, without=["require", "device"], formats=["list", "slurm", "nfd"])
def labels(
    options: "Options",
    format: str,
    output: Text,
    expire: Annotated[
        float | None,
        Option("--expire", metavar="SECONDS", help="With nfd, all labels expire after this long."),
    ] = None,
) -> int:
    """Print this machine as labels for a CI runner, a Slurm node or a Kubernetes node.

    A mixed machine gets its weakest GPU's labels, and a GPU whose kernels fail earns none.
    A machine that passes the whole matrix also gets `fits-NAME`.
    """
    from envlock.commands.labels import run_labels

    return write(run_labels(options, format, expire), output)


def _answer(request: str) -> int:
    """Act as one node of a fleet, in place of `fleet`."""
    from envlock.commands.node import answer

    # Each line is one write, so that no other output can land inside it.
    for line in answer(request):
        emit(f"\n{line}\n")
    return 0


@subcommand(*SHARED, without=["source"], flags=fleet_flags, formats=FLEET_RENDERERS)
def fleet(
    options: "Options",
    flags: dict[str, str],
    format: str,
    output: Text,
    answer: Annotated[Text, Option("--answer", help="")] = None,
) -> int:
    """Check many nodes, and find the odd ones.

    Each node probes itself, and all are judged here: against the matrix, the lock and each other.
    """
    if answer is not None:
        return _answer(answer)
    from envlock.commands.fleet import run_fleet

    reply = run_fleet(options, flags, format, style_for(output))
    if write(reply, output) and format == "exclude" and output in (None, "-"):
        say(f"{reply.summary}; `--format text` says why")
    return reply.status
