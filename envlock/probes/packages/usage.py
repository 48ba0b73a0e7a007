"""The script's imports and the packages' requirements together say what the run uses."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from envlock.knowledge.packages import OPERATORS, provider_of, whole_name
from envlock.model.facts.frameworks import FRAMEWORKS
from envlock.model.facts.python import in_stack, package_name
from envlock.model.packages import Doubt, MissingImport
from envlock.model.request import Request
from envlock.model.script import Script, Use
from envlock.model.values import Version
from envlock.probes.packages.effects import Setting
from envlock.probes.packages.inventory import Inventory, Package
from envlock.probes.packages.modules import Finder
from envlock.probes.packages.requirements import Requirements
from envlock.probes.packages.script import Followed, Reached, follow, may_define

_MAX_UNREAD = 3


class Usage:
    def __init__(self, request: Request, inventory: Inventory, finder: Finder) -> None:
        self.inventory, self.finder = inventory, finder
        self.requirements = Requirements(inventory)
        entry = request.entry
        self.code = follow(entry, request.root, inventory, finder) if entry else None
        self.imports = self.code.imports if self.code else []
        self._launcher = entry.launcher if entry else ""
        self._sure = [found for found in self.imports if found.is_sure]
        self._needed = self.requirements.closure(self.packages_of(self._sure))

    def use_of(self, name: str) -> Use:
        """The run uses the packages that its code is sure to import, and what those require."""
        return "used" if name in self._needed else self.possible_use(name)

    def possible_use(self, name: str) -> Use:
        """Say whether the run may use a package at all."""
        is_known = self.code and not self.code.is_dynamic
        return "unused" if is_known and name not in self._possible else "maybe"

    def packages_of(self, imports: list[Reached]) -> set[str]:
        files = {module.file for found in imports for module in found.resolved.modules}
        return {package.name for file in files for package in self.inventory.owners(file)}

    def needs_operators(self, package: Package) -> bool:
        """Say whether the run cannot do without a package's compiled part, once it imports it."""
        known = OPERATORS.get(package.name)
        if known is None or (self.code and self.code.mentions(known.needed_by)):
            return True
        try:
            return Version.parse(package.installed.version) >= Version.parse(known.optional_before)
        except ValueError:
            return False

    def missing(self, found: Reached) -> MissingImport | None:
        """Describe an import that the files on disk do not provide."""
        statement, (modules, name), where, is_sure, is_own, lies_in = found
        blank = MissingImport(name, where, "used" if is_sure else "maybe", doubt=self._doubt)
        has_file = any(module.file for module in modules)
        is_folder = bool(modules) and not (has_file or any(map(self.finder.holds_code, modules)))
        if is_own and is_folder and len(modules) == 1 and not statement.level:
            # Python imports any folder, such as the `wandb` that holds a project's logs.
            return replace(blank, module=modules[0].name, doubt=blank.doubt if name else "folder")
        if modules and not (has_file or name or statement.level):
            # A namespace package holds nothing but modules.
            parts = (f"{statement.module}.{part}" for part in statement.names)
            name = next((part for part in parts if part not in [m.name for m in modules]), "")
        last = name.rpartition(".")[2]
        if not name or (name == "distutils" and self._has_distutils):
            return None
        if self.code and last in self.code.patches:
            return None
        if has_file and not is_own:
            # An installed package can make up its submodules, as `six.moves` does.
            is_named = any(may_define(m.file, last) for m in modules[-1:] if m.file)
            owner = None if is_named else self.inventory.owner(modules[-1].file)
            return replace(blank, doubt="part", package=owner.installed) if owner else None
        if not (is_own or has_file):
            name = whole_name(name, ".".join([statement.module, *statement.names[:1]]))
        known = self.inventory.packages.get(provider_of(name.partition(".")[0] if is_own else name))
        package = known.installed if known and not statement.level else None
        name = "." * statement.level + name
        return replace(blank, module=name, is_own=is_own, lies_in=lies_in, package=package)

    def script(self) -> Iterator[Script]:
        if (code := self.code) is None:
            return
        frameworks = {framework.name for framework in FRAMEWORKS}
        # A requirement need not be imported, but a framework is what its packages are built on.
        used = self.packages_of(self._sure) | (frameworks & (self._needed | _tops(self._sure)))
        possible = self._possible | (_tops(self.imports) & frameworks)
        # Many packages import a framework that they do not declare, but few runs have two.
        possible |= set() if used & frameworks else frameworks
        yield Script(
            code.name,
            files=len(code.files),
            imports=len(self.packages_of(self.imports)),
            uses=tuple(sorted(used)),
            may_use=tuple(sorted(possible - used)),
            calls=_stack_calls(code, is_sure=True),
            may_call=_stack_calls(code, is_sure=False),
            sets=tuple(sorted({s.name for s in code.steps if isinstance(s, Setting) and s.name})),
            launcher=self._launcher,
            is_dynamic=code.is_dynamic,
            unread=tuple(code.unread[:_MAX_UNREAD]),
        )

    @cached_property
    def _possible(self) -> set[str]:
        direct = self.packages_of(self.imports)
        optional = [other for name in direct for other in self.requirements.optional(name)]
        return self.requirements.closure([*direct, *optional])

    @property
    def _has_distutils(self) -> bool:
        """setuptools supplies its own copy through an import hook."""
        return "_distutils_hack" in self.inventory.providers

    @property
    def _doubt(self) -> Doubt:
        if self.code and self.code.changes_path:
            return "path"
        return "startup" if self.inventory.target.startup_code else ""


def _tops(imports: list[Reached]) -> set[str]:
    return {found.statement.module.partition(".")[0] for found in imports}


def _stack_calls(code: Followed, *, is_sure: bool) -> tuple[str, ...]:
    names = (name for name, sure in code.calls.items() if sure == is_sure)
    return tuple(sorted(name for name in names if in_stack(package_name(name.split(".")[0]))))
