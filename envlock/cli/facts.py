"""`envlock facts`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from envlock.cli import completion
from envlock.cli.examine import observe
from envlock.cli.formats import as_json, choose
from envlock.cli.options import PROBING, OutputFile, format_option, shared_options
from envlock.cli.output import emit, say

if TYPE_CHECKING:
    from envlock.model.facts import Fact
    from envlock.model.snapshot import Snapshot
    from envlock.project.options import Options

_FORMATS = ("text", "json")


@shared_options(*PROBING, depth="facts")
def command(
    options: "Options",
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", autocompletion=completion.facts)
    ] = None,
    format: Annotated[str | None, format_option(*_FORMATS)] = None,
    output: OutputFile = None,
) -> None:
    """Print facts, for scripts and for writing a matrix.

    One NAME prints its bare value, a line for each device. An unknown one exits 3. With no NAME,
    `--format json` prints a snapshot that `--from` reads.
    """
    from envlock.model.facts import find_fact
    from envlock.model.privacy import mask_for, masked, without_package_sources
    from envlock.render.facts import listing

    format = choose(format, output, _FORMATS)
    facts = [find_fact(name, where="envlock facts") for name in names or ()]
    # Probes record a package's absence, or whether a variable is set, only when it is named.
    asked = [f"{fact.name}=true" for fact in facts if fact.name.startswith(("env.", "package."))]
    options = replace(options, no_lock=True, require=asked)
    snapshot = observe(options, options.needs())
    if facts:
        _print_named(snapshot, facts, format, output)
    elif format == "json":
        emit(
            as_json(masked(without_package_sources(snapshot).to_dict(), mask_for(snapshot))), output
        )
    else:
        emit(listing(snapshot), output)


def _print_named(
    snapshot: "Snapshot", facts: list["Fact[Any]"], format: str, output: str | None
) -> None:
    from envlock.model.facts import Scope
    from envlock.model.values import Unknown
    from envlock.render.facts import for_script, stored, values_of
    from envlock.render.text import plain

    found = {fact: values_of(snapshot, fact) for fact in facts}
    unknown = {f: v for f, values in found.items() for v in values if isinstance(v, Unknown)}
    if format == "json":
        lists = {
            f: [stored(f, v) for v in values] for f, values in found.items() if f not in unknown
        }
        emit(
            as_json({f.name: v[0] if f.scope is Scope.HOST else v for f, v in lists.items()}),
            output,
        )
    else:
        lines = [
            f"{fact.name}=" * (len(facts) > 1) + f"{for_script(fact, value)}\n"
            for fact, values in found.items()
            for value in values
        ]
        emit("".join(lines), output)
    for fact, value in unknown.items():
        say(plain(": ".join(filter(None, [f"{fact.name} is unknown", value.reason]))))
    raise typer.Exit(3 if unknown else 0)
