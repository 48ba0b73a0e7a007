"""Text that would leave its place in some format, and what must hold of each output with it."""

import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

from markdown_it import MarkdownIt
from prometheus_client.parser import text_string_to_metric_families

HOSTILE = "\"'`><intruder intruder=1>\x1b[31m|\\\n::intruder::\nintruder 1\n$(intruder)"
HOSTILE_VALUES = [json.dumps(text) for text in (HOSTILE, "<intruder>", "a\n\n<intruder>\n")]
_CONTROL_CODE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class _Page(HTMLParser):
    def handle_starttag(self, tag, attributes):
        assert "intruder" not in (tag, *dict(attributes)), "text became markup"


def assert_contained(format, text):
    """The format's own parser takes an output, and finds nothing of `HOSTILE` but text."""
    assert not _CONTROL_CODE.search(text), f"a control code got into {format}"
    if format == "json":
        json.loads(text, parse_constant=lambda word: int(word))
    elif format == "junit":
        assert not list(ElementTree.fromstring(text).iter("intruder"))
    elif format == "prometheus":
        assert all(f.name.startswith("envlock_") for f in text_string_to_metric_families(text))
    elif format in ("html", "markdown"):
        _Page().feed(text if format == "html" else MarkdownIt().enable("table").render(text))
    elif format == "github":
        assert not re.search(r"(?m)^\s*::intruder", text), "text became a workflow command"
    else:
        assert not re.search(r"(?m)^(::)?intruder", text), f"text began a line of {format}"
