"""The packages that a text lists are held to their requirements, as installed ones are."""

from collections.abc import Iterator

from envlock.model import finding_kinds as kinds
from envlock.model.findings import Finding, Severity, StatusLine
from envlock.model.needs import Needs
from envlock.model.snapshot import Snapshot
from envlock.model.values import all_of, count_of
from envlock.rules.topics import package_topic


def listed_packages(snapshot: Snapshot, needs: Needs) -> Iterator[Finding | StatusLine]:
    stated = snapshot.facts.provenance.items()
    names = [
        name.removeprefix("package.")
        for name, source in stated
        if name.startswith("package.") and source.origin == "tool" and source.line
    ]
    # A probe reads the packages' own metadata, and a tracked run has shown that its list works.
    if not names or snapshot.is_probed or snapshot.run:
        return
    from envlock.knowledge.packages import LAST_NUMPY_1
    from envlock.knowledge.releases import releases
    from envlock.model.pep440 import allows
    from envlock.rules.analysis import listed, package_fixes, packages
    from envlock.rules.packages import unmet_finding

    if unknown := [name for name in names if not releases(name)]:
        text = f"envlock's tables lack the requirements of {count_of(len(unknown), 'package')}"
        yield StatusLine("packages", f"{text}; `python -m pip check` tests them", ran=False)
    unmet = list(listed.unmet(snapshot, names))
    if foreign := [each for each in unmet if listed.is_other_build(each)]:
        torch = foreign[0].needs
        fitting = [listed.matching_requirement(snapshot, u.package.name, "torch") for u in foreign]
        back = package_fixes.install_fix(snapshot, f"torch{foreign[0].specifier}")
        verb = "are" if foreign[1:] else "is"
        yield kinds.ABI_MISMATCH.finding(
            Severity.WARNING,
            f"{all_of([str(u.package) for u in foreign])} {verb} built for another torch than "
            f"{torch.version}",
            about=package_topic("torch"),
            evidence=[f"{each.package} asks for torch{each.specifier}" for each in foreign],
            fix=package_fixes.install_fix(snapshot, *fitting) if all(fitting) else back,
        )
    rest = []
    for each in (each for each in unmet if each not in foreign):
        is_numpy_2 = each.needs.name == "numpy" and each.needs.version[:2] == "2."
        if is_numpy_2 and allows(each.specifier, LAST_NUMPY_1):
            yield kinds.ABI_MISMATCH.finding(
                Severity.WARNING,
                f"{each.package} is built for NumPy 1, and {each.needs} is installed",
                about=package_topic("numpy"),
                fix=package_fixes.for_numpy(snapshot, each.package),
            )
        elif packages.is_enforced(each):
            yield unmet_finding(snapshot, each.package, [each])
        else:
            rest.append(each)
    if rest:
        yield unmet_finding(snapshot, None, rest)


RULES = (listed_packages,)
