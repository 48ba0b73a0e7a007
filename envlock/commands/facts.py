"""`envlock facts` prints facts, and judges nothing."""

from collections.abc import Sequence
from dataclasses import replace

from envlock.commands import Reply
from envlock.model.facts import find_fact
from envlock.model.privacy import mask_for, masked, without_package_sources
from envlock.model.values import Unknown
from envlock.project.options import Options
from envlock.render import facts as render
from envlock.render.text import as_json, joined, plain
from envlock.sources import observe


def run_facts(options: Options, names: Sequence[str], format: str) -> Reply:
    facts = [find_fact(name, where="envlock facts") for name in names]
    options = replace(options, no_lock=True)
    snapshot = observe(options, options.needs(), frozenset(fact.name for fact in facts))
    if not facts and format == "json":
        document = without_package_sources(snapshot).to_dict()
        return Reply(as_json(masked(document, mask_for(snapshot))))
    if not facts:
        return Reply(render.listing(snapshot))
    found = {fact: render.values_of(snapshot, fact) for fact in facts}
    unknown = {
        fact: plain(joined(f"{fact.name} is unknown", value.reason))
        for fact, values in found.items()
        for value in values
        if isinstance(value, Unknown)
    }
    if format == "json":
        text = render.named_json({fact: found[fact] for fact in found if fact not in unknown})
    else:
        text = render.named_lines(found, with_names=len(facts) > 1)
    return Reply(text, 3 if unknown else 0, after=list(unknown.values()))
