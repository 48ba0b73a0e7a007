"""These helpers return what a text gives, in the shapes that tests compare."""

from envlock import pastes
from tests.support.snapshots import judge_saved, needing, raised


def facts_of(text, names):
    """A device's fact is a list with one value for each device. None is unknown or absent."""
    document = pastes.read(text).to_dict()
    devices = {"gpu": document["gpus"], "opencl": document["opencl"]}

    def value(name):
        family, _, member = name.partition(".")
        if family in devices and member != "count":
            return [device.get(name) for device in devices[family]]
        return document["facts"].get(name)

    return {name: value(name) for name in names}


def judged(text, *require):
    return judge_saved(pastes.read(text), needing(*require))


def faults(text, *require):
    return [found for found in raised(judged(text, *require)) if not found.startswith("note")]
