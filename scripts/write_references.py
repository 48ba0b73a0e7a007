"""Write the pages and the schema that derive from the registries. A test keeps them current."""

import inspect
import json
from pathlib import Path

from envlock.cli import build_app
from envlock.cli.options import COMMANDS, SHARED
from envlock.model.facts import FACTS, SUBJECTS, Fact, env
from envlock.model.finding_kinds import KINDS
from envlock.project import matrix

DOCS = Path(__file__).parents[1] / "docs"
GENERATED = "<!-- Written by scripts/write_references.py. -->"
TITLES = (
    "The system and its toolkits",
    "NVIDIA's driver",
    "The target Python",
    "The frameworks in the target environment",
    "Each GPU",
    "Each OpenCL device",
)

FACTS_PAGE = """\
# Facts

```console
$ envlock facts os.system
linux
```

A fact is known, absent (looked for, and not there) or unknown (with a reason). Any of these can
stand in a [matrix](matrix.md) or in `--require`. `lock` is the `--match` level that rejects a
change in it; a fact without one is not [locked](reproduce.md#lock-the-setup). Private facts are
never shared. Apart from the two counts, `gpu.*` and `opencl.*` belong to each device.
"""

FAMILIES = """\
## Packages and variables

`package.NAME` is the version of any package in the target environment. The ML stack's packages
are locked at `results`, and their major versions at `runs`; all others at `exact`.

`env.NAME` is an environment variable. These can change a run's numbers, and are locked at
`results`: {numeric}.

These are recorded and not locked: {placement}.

Any other variable can only be required to be set (`true`) or unset (`false`), so that a matrix
cannot guess at a secret.
"""

FINDINGS_PAGE = """\
# Findings

```console
$ envlock explain arch-not-built
```

The likeliest root causes come first. A `machine` fault breaks any project; a `setup` fault does not
fit this one. The commands are for Linux, with words in capitals for you to fill in. A finding in
your own output has a more specific fix.
"""


def table(*rows):
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows]
    return "\n".join([lines[0], "|" + " --- |" * len(rows[0]), *lines[1:]]) + "\n"


def fact_row(fact):
    level = "private" if fact.private else "" if fact.lock is None else str(fact.lock)
    level += f"; major: {fact.major}" if fact.major else ""
    choices = f": {', '.join(fact.choices)}" if fact.choices else ""
    return f"`{fact.name}`", fact.kind.name, level, fact.help + choices


def facts_page():
    sections, left = [FACTS_PAGE], dict(FACTS)
    for subject, title in zip(SUBJECTS, TITLES, strict=True):
        declared = [each for each in vars(subject).values() if isinstance(each, Fact)]
        groups = [each.facts for each in getattr(subject, "FRAMEWORKS", ())]
        subjects = {fact.name.partition(".")[0] for group in groups for fact in group}
        names = {fact.name for fact in declared}
        own = [left.pop(n) for n in list(left) if n in names or n.partition(".")[0] in subjects]
        header = ("name", "type", "lock", "meaning")
        sections.append(f"## {title}\n\n{table(header, *map(fact_row, own))}")
    assert not left, f"no section holds {list(left)}"
    numeric, placement = (
        ", ".join(f"`{n}`" for n in each) for each in (env.NUMERIC, env.PLACEMENT)
    )
    return "\n".join([*sections, FAMILIES.format(numeric=numeric, placement=placement)])


def findings_page():
    rows = [(f"`{k.id}`", k.fault, k.meaning, k.confirm, k.remedy) for k in KINDS.values()]
    return f"{FINDINGS_PAGE}\n{table(('id', 'fault', 'meaning', 'confirm', 'fix'), *rows)}"


def option_row(option):
    names = ", ".join(sorted(option.opts, key=len))
    return f"`{' '.join(filter(None, [names, option.metavar]))}`", option.help


def command_section(name, command, shared):
    listed = [each for each in command.params if not getattr(each, "hidden", False)]
    options = [each for each in listed if each.param_type_name == "option"]
    arguments = [each for each in listed if each not in options]
    usage = " ".join(["envlock", name, *(argument.metavar for argument in arguments)])
    parts = [f"## {name}", f"`{usage}`", inspect.cleandoc(command.help)]
    own = [(f"`{metavar}`", meaning) for metavar, meaning in command.argument_help]
    own += [option_row(option) for option in options if option_row(option) not in shared]
    if own:
        parts.append(table(("takes", "meaning"), *own).rstrip())
    if common := [f"`{option.opts[0]}`" for option in options if option_row(option) in shared]:
        parts.append(f"[Shared options](#shared-options): {', '.join(common)}.")
    return "\n\n".join(parts)


def commands_page():
    app = build_app()
    commands = {name: build() for name, build in COMMANDS.items()}
    shared = [option_row(each) for each in commands["check"].params if each.name in SHARED]
    sections = [command_section(name, command, shared) for name, command in commands.items()]
    last = f"## Shared options\n\n{table(('option', 'meaning'), *shared)}"
    return "\n\n".join(["# Commands", inspect.cleandoc(app.help), *sections, last])


def closed(properties, required=()):
    schema = {"type": "object", "additionalProperties": False, "properties": properties}
    return schema | ({"required": list(required)} if required else {})


def text(description, **more):
    return {"type": "string", "description": description, **more}


def constraints(**more):
    """TOML gives `gpu.count` as a table inside a table, and `"gpu.count"` as one key."""
    constraint = {"$ref": "#/definitions/constraint"}
    subjects = sorted({name.partition(".")[0] for name in FACTS})
    properties = {subject: {"$ref": f"#/definitions/{subject}"} for subject in subjects}
    properties |= {family: {"additionalProperties": constraint} for family in ("package", "env")}
    quoted = {rf"^({'|'.join([*subjects, 'package', 'env'])})\.": constraint}
    return closed(properties | more) | {"patternProperties": quoted}


def schema():
    value = {"type": ["string", "number", "boolean"]}
    definitions = {"constraint": {"anyOf": [value, {"type": "array", "items": value}]}}
    for name, fact in FACTS.items():
        subject, _, member = name.partition(".")
        described = {"description": fact.help, "allOf": [{"$ref": "#/definitions/constraint"}]}
        definitions.setdefault(subject, closed({}))["properties"][member] = described
    definitions["row"] = constraints(
        reason=text("Why"),
        fix=text("What to do instead"),
        date=text("The day on which it was seen", pattern=r"^\d{4}-\d\d-\d\d$"),
        link=text("The run or the issue that shows it", pattern="^https?://"),
    )
    path = text("Relative to this file")
    binary = {"path": path, "gpu": {"type": "boolean", "description": "It must hold GPU code"}}
    data = {
        "path": path,
        "kind": {"enum": list(matrix.DATA_KINDS)},
        "access": {"enum": list(matrix.ACCESS)},
        "min_entries": {"type": "integer", "minimum": 0},
        "sha256": text("Of the whole content", pattern="^[0-9a-fA-F]{64}$"),
        "min_free": {"type": ["string", "integer"], "description": 'Such as "50 GB"'},
    }
    top = {
        "version": {"const": matrix.VERSION},
        "description": text("What the matrix is for"),
        "source": text("Where its facts come from"),
        "script": text("The training script or notebook, from the matrix's folder"),
        "reporter": text("Where the project offers its reporter", pattern="^https://"),
        "untested": {"enum": list(matrix.UNTESTED)},
        "ignore": closed({kind.id: text(kind.meaning) for kind in KINDS.values()}),
        "require": constraints(),
        "tested": {"type": "array", "items": {"$ref": "#/definitions/row"}},
        "broken": {"type": "array", "items": {"$ref": "#/definitions/row"}},
        "binary": {"type": "array", "items": closed(binary, ["path"])},
        "data": {"type": "array", "items": closed(data, ["path"])},
    }
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "envlock.toml"}
    return head | closed(top) | {"definitions": definitions}


def references():
    return {
        "commands.md": f"{GENERATED}\n{commands_page()}",
        "facts.md": f"{GENERATED}\n{facts_page()}",
        "findings.md": f"{GENERATED}\n{findings_page()}",
        "envlock.schema.json": json.dumps(schema(), indent=1) + "\n",
    }


if __name__ == "__main__":
    for name, content in references().items():
        (DOCS / name).write_text(content, encoding="utf-8")
