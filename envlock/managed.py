"""The files of a project's own manager are joined with a snapshot of its environment here."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from envlock.knowledge.modules import may_provide
from envlock.model.declared import Declaration, Platform, Selection
from envlock.model.errors import InputError
from envlock.model.packages import MissingImport
from envlock.model.projects import Project
from envlock.model.request import Request
from envlock.model.snapshot import Snapshot
from envlock.probes.listing import names_in
from envlock.project.declared import read_declarations, read_managed
from envlock.project.declared.formats import selecting_options
from envlock.project.environments import project_name, setting, toml_in
from envlock.project.files import shown
from envlock.rules.analysis import syncing
from envlock.rules.analysis.hardware import platform_of
from envlock.rules.analysis.lock_comparison import Files, compared


def read_ahead(project: Project) -> None:
    """Parse a project's files, which the readers keep, before the platform is known."""
    with suppress(InputError):
        files = _files(project, Platform(), "")
        files.locked(Selection())
        files.manifest(Selection())


def with_project(snapshot: Snapshot, project: Project) -> Snapshot:
    """Compare the environment with the project's lock, or show it as the command will find it."""
    state = replace(
        snapshot.projects[0],
        manifest=shown(project.manifest) if project.manifest else "",
        runner=project.runner,
        gaps=project.gaps,
    )
    name = Path(state.prefix or project.prefix or "").name if project.manager == "pixi" else ""
    if name not in ("", "default"):
        state = replace(state, options=("--environment", name))
    platform = platform_of(snapshot)
    if project.sync and project.sync.python:
        platform = platform._replace(python=project.sync.python)
    files = _files(project, platform, state.prefix)
    try:
        if state.environment == "target" and project.lock and not project.sync:
            state = compared(snapshot, state, files, Selection(environment=name))
        if project.sync or (project.added and state.environment == "target"):
            return syncing.after_start(snapshot, state, files, project)
    except InputError as error:
        state = replace(state, gaps=(*state.gaps, f"{error.where}: {error.message}"))
        if project.sync and state.environment == "missing":
            unread = project._replace(manifest=None, lock=None)
            return syncing.after_start(snapshot, state, _files(unread, platform, ""), project)
    snapshot.projects = [state]
    return snapshot


def with_declared(snapshot: Snapshot, request: Request) -> Snapshot:
    """Add to each missing import what the files beside the script, or at the root, ask for."""
    scan, entry = snapshot.package_scans[0], request.entry
    beside = [Path(entry.path).parent] if entry and entry.path else []
    declarations: list[Declaration] = []
    for folder in dict.fromkeys([*beside, request.root.absolute()]):
        with suppress(InputError):
            declarations += read_declarations(folder, platform_of(snapshot), nested=False)
    missing = tuple(_declared(each, declarations) for each in scan.missing)
    snapshot.package_scans[0] = replace(scan, missing=missing)
    return snapshot


def _declared(missing: MissingImport, declarations: list[Declaration]) -> MissingImport:
    for declaration in declarations:
        file = declaration.files[0]
        is_list = declaration.manager == "pip" and file.endswith((".txt", ".in"))
        for each in declaration.dependencies:
            is_for_pip = not each.is_conda and (is_list or not each.url)
            if is_for_pip and may_provide(each.name, missing.module):
                extras = f"[{','.join(each.extras)}]" if each.extras else ""
                text = each.name + extras + each.specifier
                return replace(missing, declared=text, listed_in=file if is_list else "")
    return missing


def _files(project: Project, platform: Platform, prefix: str) -> Files:
    def read(file: Path | None, selection: Selection, locked: bool) -> Declaration | None:
        if file is None:
            return None
        return read_managed(file.parent, project.manager, platform, selection, locked=locked)

    manifest, lock = toml_in(project.manifest) if project.manifest else {}, project.lock
    is_package = setting(manifest, "build-system") or setting(manifest, "tool.uv.package")
    is_pixis = project.manager == "pixi"
    return Files(
        lambda selection: read(lock, selection, True),
        lambda selection: read(project.manifest, selection, False),
        {} if is_pixis else _parts(project, manifest),
        names_in(Path(prefix, "conda-meta")) if is_pixis and prefix else (),
        project_name(manifest) if is_package and not is_pixis else "",
        bool(lock and project.manifest and lock.parent != project.manifest.parent),
    )


def _parts(project: Project, manifest: object) -> dict[tuple[str, ...], Selection]:
    def names(*keys: str) -> list[str]:
        tables = (setting(manifest, key) for key in keys)
        return [name for table in tables if isinstance(table, dict) for name in table]

    extras = names("project.optional-dependencies", "tool.poetry.extras")
    groups = names("dependency-groups", "tool.poetry.group")
    return selecting_options(project.manager, extras, groups)
