"""A reporter can say in plain words that a run went wrong, and quote no error."""

import re

from envlock.pastes import errors
from envlock.pastes.fatal import DIES
from envlock.pastes.text import Hit, Text

_CUES = (
    "work|t run|t start|t train|t finish|t detect|t see|t find|t recogni|t us|t get|t even"
    "|t access|t launch|t being|t available|t visible|t found|unable to|no longer|never"
    "|broke|stuck|crash|fail|hangs|hanging|hung|segfault|dies|died|dying|killed|freez|froze"
    "|reboot|restart|locks up|shuts|no gpu|no cuda|no luck|is_available"
    "|on cpu|the cpu|my cpu|to cpu|uses cpu|using cpu"
)
_SUBJECT = r"""(?: it|this|everything|training|inference|script|program|code|model|app(?:lication)?
    | notebook|demo|example|job|run|process|server|import|build|install(?:ation)?
    | machine|computer|pc|system|laptop|desktop|workstation|node|screen|gpus?|cuda
    | python|(?:py)?torch|tensorflow|jax|keras|matlab )"""
_STILL = r"(?:(?:just|always|then|still|now|also|simply|often|sometimes|\w{3,12}ly)\ ){0,2}"
_DOES_NOT = r"""(?: (?:do|does|did|ca|could|wo|is|are)n['\u2019]?t | (?:do|does|did|is|are)\ not
    | can\ ?not | could\ not | unable\ to | fails\ to | no\ longer | never )"""
_GPU = r"""(?: (?:(?:my|the|any|an?|our|either|both)\ )? (?:(?:nvidia|amd|new|second)\ )?
    (?: gpus? | (?:graphics\ |video\ )?cards? | cuda | [rg]tx\ ?\d{3,4} | [ahv]100 )
    (?![\w.-]\w|\ (?:error|warning|fault|issue|problem|out\ of|oom)) )"""
_OPENS = r"(?:^|(?<=[.!?:;,]\ )|(?<=\bbut\ ))"
_COMPLAINT = rf"""(?xi)
      \b{_SUBJECT}\ {_STILL} (?: {DIES}                                    # my machine freezes
        | froze|hung|reboots|locks\ up|shuts\ (?:down|off)|restarts\ (?:itself|by)
        | (?:keeps?|is)\ (?:crashing|failing|freezing|hanging|dying|rebooting|restarting)
        | (?:is|gets|got)\ (?:stuck|broken)
        | (?:{_DOES_NOT}|will\ not)\ (?:even\ )?(?:run|start|train|launch|finish)(?:s|es|n?ing)?
      )\b
    | {_OPENS}{_STILL}(?:fails|crashes|hangs|freezes|segfaults)              # Fails on my laptop
        (?=[.,!]|$|\ (?:on|at|with|when|after|in|during|for|while|every|\w+ly)\b)
    | \b{_DOES_NOT}\ {_STILL}(?:seem\ to\ |even\ )?work(?:s|ing)?\b(?!\ around)  # doesn't work
    | \b(?:not|stop(?:s|ped))\ working\b | \bnothing\ works\b | \bno\ luck\b
    | \b{_DOES_NOT}\ get\ (?:\S+\ ){{1,3}}(?:to\ (?:work|run|train)|working|running)\b
    | (?: \b{_DOES_NOT} | \bnot )\ (?:seem\ to\ )?                         # does not see my GPU
        (?:detect|see|find|recogni[sz]|us|access)(?:e|s|es|ing)?\ {_GPU}
    | \b{_GPU}\ (?:(?:is|are|was)\ )?{_STILL}(?:not|never|no\ longer|(?:is|are)n['\u2019]?t)
        \ (?:being\ )?(?:detected|found|recogni[sz]ed|seen|used|visible|available)\b
    | \bno\ (?:cuda\ )?(?:gpus?|cuda\ devices?)\ (?:is\ |are\ |was\ )?(?:detected|found|visible)\b
    | \bcuda\.is_available(?:\(\))?\ {_STILL}(?:returns|is|gives|says|prints)\ false\b
    | \b(?: everything\ {_STILL}(?:runs|is\ running)\ on                     # runs on the CPU
          | {_SUBJECT}\ (?:is\ )?(?:only|still|always|just)\ (?:(?:runs|running)\ on|uses|using)
          | {_SUBJECT}\ {_STILL}(?:falls|fell)\ back\ to
      )\ (?:the\ |my\ )?cpu\b (?!\ (?:fine|well|as\ (?:expected|intended)))
    | \b(?:on|uses|using)\ (?:the\ |my\ )?cpu,?\ (?:instead\ of|rather\ than|not)\ (?:on\ )?{_GPU}
"""
_SUPPOSED = r"""(?xi) \b(?:if|unless|whether|in\ case|describe|what|should|may|might|used\ to)\b
    | \b(?:make\ sure|ensure|so\ that|to\ (?:avoid|prevent))\b | <!--"""
_BY_CHOICE = r"(?i)\b(?:I|we)(?: am| are|'m|'re)? (?:do|did)?(?:n['\u2019]?t| ?not) us"
_CLAUSE_END = r"(?i)[.!?;] |\bbut\b"
_RESOLVED = r"""(?xi)
    (?: \bnow\ (?:it\ |everything\ )?(?:works|runs)(?:\ (?:fine|well|again))?   # now it works
      | \b(?:it|everything)\ (?:works|runs)\ (?:fine\ |well\ )?(?:now|again)    # it works now
    )(?:[.!]|$|,\ thank)"""
_NEAR = 200


def complaints(text: Text) -> list[Hit]:
    """List where the reporter says that something goes wrong, unless they then take it back."""
    hits = text.find(_CUES, _COMPLAINT)
    resolved = text.find("now|again", _RESOLVED) if hits else []
    since = resolved[-1].start if resolved else 0
    return [hit for hit in hits if hit.start >= since and _is_reporters(text, hit)]


def _is_reporters(text: Text, hit: Hit) -> bool:
    start = max(text.line_span(hit.start)[0], hit.start - _NEAR)
    clause = re.split(_CLAUSE_END, text.body[start : hit.start])[-1]
    if re.search(_SUPPOSED, clause) or re.search(_BY_CHOICE, clause[-8:] + hit[0]):
        return False
    return not errors.is_logged_softly(text, hit)
