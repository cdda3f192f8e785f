"""This module reads the templates of to_char, to_date and to_timestamp."""

import re
from dataclasses import dataclass

from pgmoor.translate.rules.base import Site

_UPPER = (
    "A.D. A.M. AD AM B.C. BC CC DAY DDD DD DY D FF1 FF2 FF3 FF4 FF5 FF6 FX HH24 HH12 HH IDDD ID IW IYYY IYY IY I J "
    "MI MM MONTH MON MS OF P.M. PM Q RM SSSSS SSSS SS TZH TZM TZ US WW W Y,YYY YYYY YYY YY Y"
)
# PostgreSQL takes the longest keyword that it can.
_KEYWORDS = sorted(f"{_UPPER} {_UPPER.lower()} Day Dy Month Mon".split(), key=len, reverse=True)
_PATTERN = rf"(?P<keyword>{'|'.join(map(re.escape, _KEYWORDS))})(?P<suffix>TH|th|SP)?"
_ITEM = re.compile(rf'(?P<prefix>FM|fm|TM|tm)?(?:{_PATTERN}|"(?P<quoted>[^"]*)"?|.|$)', re.DOTALL)


@dataclass(frozen=True)
class Pattern:
    keyword: str  # as it is written
    padded: bool = True  # it has no FM
    suffix: str | None = None  # TH or th

    @property
    def name(self) -> str:
        return self.keyword.upper()


def read_template(site: Site, index: int) -> list[Pattern | str]:
    """Return the patterns of a constant argument, and the texts between them."""
    template = site.constant(index)
    if not template or "\\" in template:
        site.decline("with this format")
    items: list[Pattern | str] = []
    for match in _ITEM.finditer(template):
        prefix, keyword, suffix = match["prefix"], match["keyword"], match["suffix"]
        if prefix in ("TM", "tm") or (prefix and not keyword) or suffix == "SP":
            site.decline("with this format")
        if keyword:
            items.append(Pattern(keyword, not prefix, suffix))
        elif match[0]:
            items.append(match[0] if match["quoted"] is None else match["quoted"])
    return items
