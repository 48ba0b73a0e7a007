"""The script's imports and the packages' requirements together say what the run uses."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from envlock.knowledge.modules import provider_of, whole_name
from envlock.knowledge.packages import OPERATORS
from envlock.model.facts.frameworks import FRAMEWORK_NAMES
from envlock.model.facts.python import in_stack, package_name
from envlock.model.packages import Doubt, Installed, MissingImport
from envlock.model.request import Request
from envlock.model.script import Script, Use
from envlock.model.values import Version
from envlock.probes.packages.effects import Setting
from envlock.probes.packages.inventory import Inventory, Package
from envlock.probes.packages.modules import Finder
from envlock.probes.packages.requirements import Requirements
from envlock.probes.packages.script import Followed, Reached, follow, not_defined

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
        statement, (modules, name) = found.statement, found.resolved
        use: Use = "used" if found.is_sure else "maybe"
        blank = MissingImport(name, found.where, use, doubt=self._doubt)
        if self._is_only_a_folder(found):
            return replace(blank, module=modules[0].name, doubt=blank.doubt if name else "folder")
        name = name or _absent_from_namespace(found)
        if not name or self._is_supplied(name):
            return None
        if found.is_own:
            hidden = None if statement.level else self._provider(name.partition(".")[0])
            name = "." * statement.level + name
            return replace(blank, module=name, is_own=True, lies_in=found.lies_in, package=hidden)
        if any(module.file for module in modules):
            # An installed package can make up its submodules, as `six.moves` does.
            parent = modules[-1].file
            is_absent = not_defined(parent, name.split(".")[-1:])
            owner = self.inventory.owner(parent) if is_absent else None
            return replace(blank, doubt="part", package=owner.installed) if owner else None
        name = whole_name(name, ".".join([statement.module, *statement.names[:1]]))
        return replace(blank, module=name, lies_in=found.lies_in, package=self._provider(name))

    def script(self) -> Iterator[Script]:
        if (code := self.code) is None:
            return
        frameworks = set(FRAMEWORK_NAMES)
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
            imported=tuple(sorted(self.packages_of(self.imports) | _absent_packages(self.imports))),
        )

    @cached_property
    def _possible(self) -> set[str]:
        direct = self.packages_of(self.imports)
        optional = [other for name in direct for other in self.requirements.optional(name)]
        return self.requirements.closure([*direct, *optional])

    def _is_only_a_folder(self, found: Reached) -> bool:
        """Python imports any folder, such as the `wandb` that holds a project's logs."""
        modules = found.resolved.modules
        is_top = found.is_own and len(modules) == 1 and not found.statement.level
        return is_top and not (modules[0].file or self.finder.holds_code(modules[0]))

    def _is_supplied(self, name: str) -> bool:
        """setuptools supplies distutils through a hook, and the code may put a name in place."""
        if name == "distutils" and "_distutils_hack" in self.inventory.providers:
            return True
        return self.code is not None and name.split(".")[-1] in self.code.patches

    def _provider(self, module: str) -> Installed | None:
        package = self.inventory.packages.get(provider_of(module))
        return package.installed if package else None

    @property
    def _doubt(self) -> Doubt:
        if self.code and self.code.changes_path:
            return "path"
        return "startup" if self.inventory.target.startup_code else ""


def _absent_from_namespace(found: Reached) -> str:
    """A namespace package holds nothing but modules, so each name that is taken from it is one."""
    statement, modules = found.statement, found.resolved.modules
    if not modules or statement.level or any(module.file for module in modules):
        return ""
    parts = (f"{statement.module}.{name}" for name in statement.names)
    return next((part for part in parts if part not in [module.name for module in modules]), "")


def _absent_packages(imports: list[Reached]) -> set[str]:
    """Name the packages that usually provide the imports that are not found."""
    absent = (found for found in imports if found.resolved.missing and not found.is_own)
    return {provider_of(found.statement.module) for found in absent}


def _tops(imports: list[Reached]) -> set[str]:
    return {found.statement.module.partition(".")[0] for found in imports}


def _stack_calls(code: Followed, *, is_sure: bool) -> tuple[str, ...]:
    names = (name for name, sure in code.calls.items() if sure == is_sure)
    return tuple(sorted(name for name in names if in_stack(package_name(name.split(".")[0]))))
