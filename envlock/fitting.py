"""A project's dependency files are joined with machines here, for `fit` and for `check`."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from envlock.model.declared import Declaration, Platform
from envlock.model.errors import InputError
from envlock.model.finding_kinds import PROJECT_UNFIT
from envlock.model.findings import Finding, Severity
from envlock.model.needs import Needs
from envlock.model.snapshot import Snapshot
from envlock.project.declared import read_declarations, read_managed
from envlock.project.files import shown
from envlock.rules.fit.verdict import ProjectReader, judge_fit
from envlock.rules.topics import package_topic


def project_at(path: Path, python: str = "", *, nested: bool = True) -> ProjectReader:
    """Return the project in a folder or a file. A named `python` outranks the project's choice."""

    @cache
    def declarations(platform: Platform) -> list[Declaration]:
        platform = platform._replace(python=python or platform.python)
        found = read_declarations(path, platform, nested=nested)
        return [
            replace(each, python=python, python_line=None)
            if python and each.manager in ("pip", "uv", "poetry")
            else each
            for each in found
        ]

    def manifest(declaration: Declaration, platform: Platform) -> Declaration:
        if not declaration.is_locked or declaration.manifest == declaration.files[0]:
            return declaration
        folder, selection = Path(declaration.manifest).parent, declaration.selection
        found = read_managed(folder, declaration.manager, platform, selection, locked=False)
        return replace(found, selection=selection) if found else declaration

    return ProjectReader(
        "this folder" if shown(path) == "." else shown(path), declarations, manifest
    )


def unfit_project(snapshot: Snapshot, needs: Needs) -> list[Finding]:
    """Warn that what the project would install cannot run here. `fit` reports a bad file."""
    alone = Needs(device=needs.device, skip=needs.skip)
    # `check` may run in a home folder, whose subfolders are other projects.
    project = project_at(needs.matrix.root, nested=False)
    try:
        result = judge_fit(project, {"": snapshot}, alone, propose=False)
    except InputError:
        return []
    errors = [each for each in result.findings if each.severity is Severity.ERROR and each.where]
    if not errors:
        return []
    return [
        PROJECT_UNFIT.finding(
            Severity.WARNING,
            "no framework is installed yet, and the project's own will not run here",
            about=package_topic("*"),
            evidence=[each.summary for each in errors],
            where=errors[0].where,
        )
    ]
