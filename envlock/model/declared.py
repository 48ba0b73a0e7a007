"""These records say what a project's dependency files ask for, on one platform."""

from typing import Literal, NamedTuple

from envlock.model.frozen import frozen

Manager = Literal["pip", "conda", "uv", "poetry", "pixi", "docker"]


class Platform(NamedTuple):
    """Markers are evaluated, and builds are chosen, for a platform. Its words are the facts'."""

    system: str = "linux"
    cpu_arch: str = "x86_64"
    python: str = ""
    """The machine offers this Python, such as `3.11.4`. It is empty where none is known."""

    @property
    def name(self) -> str:
        """Name the platform as the tables do, such as `linux-x86_64`."""
        return f"{self.system}-{self.cpu_arch}"


class Line(NamedTuple):
    file: str = ""
    number: int = 0
    """The number is 0 where the format's library does not give it."""
    text: str = ""

    def __str__(self) -> str:
        return f"{self.file}, line {self.number}" if self.number else self.file


class Index(NamedTuple):
    """An installer looks for a package at this address, or in the conda channel of this name."""

    url: str
    kind: Literal["only", "extra", "links", "channel"]
    """An index is the `only` one, an `extra` one beside PyPI, or a page of `links`."""
    line: Line = Line()


@frozen
class Dependency:
    name: str
    """The name is normalised, and is the installer's own: conda's `pytorch` is not `torch`."""
    specifier: str = ""
    """The specifier follows PEP 440, whatever the file's syntax: conda's `=1.12` is `==1.12.*`.
    A lock and a wheel's address give `==VERSION`, with any local tag."""
    extras: tuple[str, ...] = ()
    is_conda: bool = False
    build: str = ""
    """conda's build string may be a pattern, such as `*cuda*`."""
    indexes: tuple[Index, ...] = ()
    """The installer tries these in order. With none, pip goes to PyPI."""
    url: str = ""
    """The project itself names this wheel, archive, repository or folder, in place of an index."""
    wheels: tuple[str, ...] = ()
    """A lock lists these wheels' file names, for all platforms."""
    is_override: bool = False
    """The installer takes this requirement in place of what other packages ask for."""
    line: Line = Line()


class Selection(NamedTuple):
    """A command such as `uv run` asks for these parts of a project, instead of the default ones."""

    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    """`*` stands for all of the extras, or all of the groups."""
    default_groups: bool = True
    environment: str = ""
    """pixi has several named environments."""


@frozen
class Declaration:
    """A declaration is one way to install a project: a lock, a requirements file or an image."""

    manager: Manager
    files: tuple[str, ...]
    """These files were used, the deciding one first. They are named as messages name them."""
    manifest: str
    """People change the dependencies in this file, which for a lock is the file beside it."""
    dependencies: tuple[Dependency, ...] = ()
    """These apply on the platform. A name repeats where several lines restrict it."""
    constraints: tuple[Dependency, ...] = ()
    """These restrict a package, and do not install it."""
    is_locked: bool = False
    """The dependencies are all that is installed, each at one version."""
    requires_python: str = ""
    """The project allows the Pythons of this PEP 440 specifier."""
    python: str = ""
    """The installer would use this Python, such as `3.10`: the project's own choice, or else the
    machine's. It is empty where that is open, as for an image or an unpinned conda file."""
    python_line: Line | None = None
    """The project chooses its Python here. The machine's Python has no line."""
    variant: str = ""
    """These options of the installer select this declaration, such as `--extra gpu`."""
    image: str = ""
    """A Dockerfile's last stage starts from this image."""
    gaps: tuple[str, ...] = ()
    """Each sentence names something that could change the ML stack, and that cannot be read."""
    selection: Selection = Selection()
    """`read_managed` gives the same variant for this selection."""
