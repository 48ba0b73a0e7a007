"""A compiled file of any kind is read for the GPU code that it holds and what it needs."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from envlock.formats import archive, bundles, elf, nvidia, pe
from envlock.formats.gpu_code import GpuCode
from envlock.formats.source import ByteSource, ForeignFile, FormatError, Unsupported, open_source

STATIC_ARCHIVE = "static archive"

_ZIP_MAGICS = (b"PK\3\4", b"PK\5\6")
_FOREIGN = {
    b"version https://git-lfs": "is a Git LFS pointer, and `git lfs pull` fetches the real file",
    b"#!": "is a script, not a compiled file",
    b"\x1f\x8b": "is compressed with gzip, and is read only once unpacked",
}
_UNREAD = {
    b"\xcf\xfa\xed\xfe": "is a macOS file (Mach-O), which envlock does not read",
    b"\xca\xfe\xba\xbe\0\0\0": "is a macOS file (Mach-O), which envlock does not read",
    b"BC\xc0\xde": "is LLVM bitcode, which envlock does not read",
}
_IMPORT_STUB = b"\0\0\xff\xff\0\0"
_COMPILED_NAME = r"""(?ix) \. (
      so (\.[\d.]+)? | dll | pyd | exe | mex\w*  # libcudart.so.12, caffe.mexa64
    | a | lib | o | obj                          # libops.a
    | cubin | fatbin | ptx | hsaco               # kernels.ptx
) $"""
_FIRST_ISAS = {(9, 0): "13", (8, 0): "12", (7, 0): "11", (6, 3): "10", (6, 0): "9", (5, 0): "8"}
_FIRST_ISAS |= {(4, 2): "7", (4, 0): "6", (3, 1): "5"}
"""Each major release of CUDA began with one of these PTX versions."""


@dataclass
class Compiled:
    kind: str
    """The kind is a label such as `ELF library`."""
    code: GpuCode = field(default_factory=GpuCode)
    cpu: str = ""
    dynamic: elf.Dynamic = field(default_factory=elf.Dynamic)
    member: str = ""
    """The member is the file's name inside a wheel."""

    @property
    def toolkit(self) -> str:
        """Return the CUDA that built the file, or "". Without a cubin it may lack a minor."""
        runtimes = filter(None, map(_runtime_version, self.dynamic.needs))
        newest = max(self.code.ptx_versions, default=(0, 0))
        by_isa = (major for isa, major in _FIRST_ISAS.items() if isa <= newest < (10, 0))
        return self.code.toolkit or next(runtimes, "") or next(by_isa, "")


def read_file(path: Path) -> list[Compiled]:
    """Read a compiled file, or each one in a wheel. Raise OSError or FormatError."""
    with open_source(path) as source:
        if source.peek(0, 4).startswith(_ZIP_MAGICS):
            return list(_read_wheel(path, source))
        return [read_source(source, path.parent)]


def read_source(source: ByteSource, folder: Path | None = None) -> Compiled:
    """Read one compiled file. The members of a thin archive are looked for in `folder`."""
    if source.peek(0, 8) in (archive.MAGIC, archive.THIN_MAGIC):
        return _read_archive(source, folder)
    return _read_single(source, GpuCode())


def sections(source: ByteSource, name: str) -> Iterator[ByteSource]:
    """Yield an ELF or PE file's sections of that name. `.rodata` stands for `.rdata` too."""
    if source.peek(0, 2) == pe.MAGIC:
        return pe.Pe(source).contents(".rdata" if name == ".rodata" else name)
    return elf.Elf(source).contents(name)


def has_compiled_name(name: str) -> bool:
    return re.search(_COMPILED_NAME, name) is not None


def _read_single(source: ByteSource, code: GpuCode) -> Compiled:
    head = source.peek(0, 32)
    if head.startswith(elf.MAGIC):
        return _read_elf(elf.Elf(source), code)
    if head.startswith((pe.MAGIC, *pe.OBJECT_MAGICS)):
        return _read_pe(pe.Pe(source), code)
    if head.startswith(nvidia.FATBIN_MAGIC):
        code.add_fatbins(source)
        return Compiled("fat binary", code)
    if head.startswith((bundles.PLAIN, bundles.COMPRESSED)):
        code.add_amd(bundles.targets(source))
        return Compiled("offload bundle", code)
    if header := nvidia.read_ptx_header(source):
        code.add_image(header.architecture, header.toolkit, stub=False)
        code.ptx_versions.add(header.version)
        return Compiled("PTX", code)
    raise _refusal(head)


def _refusal(head: bytes) -> FormatError:
    if not head:
        return ForeignFile("is empty")
    for kind, reasons in ((Unsupported, _UNREAD), (ForeignFile, _FOREIGN)):
        for magic, reason in reasons.items():
            if head.startswith(magic):
                return kind(reason)
    return ForeignFile("is not an ELF or PE file, a static archive, a wheel, a fat binary or PTX")


def _read_elf(file: elf.Elf, code: GpuCode) -> Compiled:
    if file.machine == elf.EM_CUDA:
        name = nvidia.cubin_architecture(file)
        code.add_image(name, nvidia.cubin_toolkit(file), stub=not nvidia.cubin_holds_code(file))
        return Compiled("cubin", code)
    if file.machine == elf.EM_AMDGPU:
        notes = [note.peek(0, 2**24).decode("latin-1") for note in file.contents(".note")]
        stated = re.search(r"amdgcn-amd-amdhsa-[\w:+-]+", "\0".join(notes), re.ASCII)
        code.add_amd([bundles.target_of(stated[0]) if stated else "unnamed"])
        return Compiled("AMD code object", code)
    dynamic = file.dynamic
    _add_sections(file, code)
    _add_unlinked(file, code)
    is_program = file.kind == elf.ET_EXEC or dynamic.is_program
    kind = "object" if file.kind == elf.ET_REL else "program" if is_program else "library"
    return Compiled(f"ELF {kind}", code, file.cpu, dynamic)


def _read_pe(file: pe.Pe, code: GpuCode) -> Compiled:
    _add_sections(file, code)
    kind = "PE file" if file.linked else "PE object"
    return Compiled(kind, code, file.cpu, elf.Dynamic(needs=file.needs()))


def _add_sections(file: elf.Elf | pe.Pe, code: GpuCode) -> None:
    for section in file.contents(".nv_fatbin"):
        code.add_fatbins(section)
    for section in file.contents("__nv_relfatbin"):
        code.add_fatbins(section, relocatable=True)
    for section in file.contents(".hip_fatbin"):
        code.add_amd(bundles.targets(section))


def _add_unlinked(file: elf.Elf, code: GpuCode) -> None:
    """Add the GPU code that shows only in a section's name."""
    if not file.sections:
        code.unlisted.add("its section headers have been removed")
    for section in file.sections:
        if section.name.startswith(bundles.PLAIN.decode()):
            code.add_amd([bundles.target_of(section.name)])
        elif section.name == ".llvm.offloading":
            code.unlisted.add("it holds LLVM's offloading images, which envlock does not read")
        elif section.name in (".nv_fatbin", ".hip_fatbin") and not section.stored:
            code.unlisted.add("its GPU code has been moved to another file")


def _read_archive(source: ByteSource, folder: Path | None) -> Compiled:
    whole = Compiled(STATIC_ARCHIVE)
    for name, content in archive.members(source):
        with _blaming_member(name):
            if content:
                _add_member(whole, content)
            elif folder:
                with open_source(folder / name) as outside:
                    _add_member(whole, outside)
            else:
                whole.code.unlisted.add("its members lie outside it")
    return whole


def _add_member(whole: Compiled, content: ByteSource) -> None:
    head = content.peek(0, 8)
    if head.startswith((elf.MAGIC, *pe.OBJECT_MAGICS)):
        whole.cpu = _read_single(content, whole.code).cpu or whole.cpu
    elif not head.startswith(_IMPORT_STUB):
        whole.code.unlisted.add("some of its members are not ELF or PE objects")


def _read_wheel(path: Path, source: ByteSource) -> Iterator[Compiled]:
    from envlock.formats import wheel

    for name, content in wheel.members(path, source):
        with _blaming_member(name):
            if has_compiled_name(name) or content.peek(0, 4) == elf.MAGIC:
                try:
                    found = read_source(content)
                except ForeignFile:
                    continue
                found.member = name
                yield found


@contextmanager
def _blaming_member(member: str) -> Iterator[None]:
    try:
        yield
    except (OSError, FormatError) as error:
        raise FormatError(f"holds {member!r}, which {FormatError.of(error)}") from None


def _runtime_version(library: str) -> str:
    """Return the version in a CUDA runtime's name, which from CUDA 11 on lacks the minor."""
    if found := re.fullmatch(r"libcudart\b.*\.so\.(\d{1,2})(\.\d)?[\d.]*", library, re.ASCII):
        major, minor = found[1], found[2] or ""
    elif found := re.fullmatch(r"(?i)cudart\d\d_(1\d|[3-9])(\d)?\.dll", library, re.ASCII):
        major, minor = found[1], f".{found[2]}" if found[2] else ""
    else:
        return ""
    return major if int(major) >= 11 else major + minor
