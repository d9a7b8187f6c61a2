"""What a log shows of its decimal mark and its order of day and month.

Libraries guess at 1,234 and 01/02/2024. Here a cell such as 1,5 or 13/02/2024 must settle it, or else the user.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple


class Convention(NamedTuple):
    flag: str
    proof: re.Pattern[str]  # has a group for each choice, which matches the cells that fit that choice alone
    ambiguous: re.Pattern[str]  # matches the cells whose value depends on the choice, once none is proven

    @property
    def choices(self) -> list[str]:
        return list(self.proof.groupindex)

    def proven_by(self, cells: Iterable[str]) -> tuple[str, str] | None:
        """The choice, and the first cell that proves it."""
        match = next(filter(None, map(self.proof.match, cells)), None)
        return (str(match.lastgroup), match.string) if match else None


_ONE_GROUP = r"[+\u2212-]?[1-9]\d{0,2}[.,]\d{3}(?:e[+-]?\d+)?\s?[a-z]*$"

DECIMAL = Convention(
    "--decimal",
    proof=re.compile(
        rf"""(?!{_ONE_GROUP}) [+\u2212-]?
        (?: (?P<point> [\d,\s'\u2019]* \. \d* | \d+ (?:,\d{{3}}){{2,}} )
          | (?P<comma> [\d.\s'\u2019]* , \d* | \d+ (?:\.\d{{3}}){{2,}} ) )
        (?:e[+-]?\d+)? \s? [a-z]* $""",
        re.IGNORECASE | re.VERBOSE,
    ),
    ambiguous=re.compile(_ONE_GROUP, re.IGNORECASE),
)

DATE_ORDER = Convention(
    "--date-order",
    proof=re.compile(
        r"""(?P<dmy> (?:1[3-9]|[23]\d) [/-] \s? \d\d? [/-] | \d\d? \. \s? \d\d? \. )  # no one puts dots month first
          | (?P<mdy> \d\d? [/-] \s? (?:1[3-9]|[23]\d) [/-] )""",
        re.VERBOSE,
    ),
    ambiguous=re.compile(r"0?([1-9]\d?)[/-] ?(?!0?\1[/-])\d\d?[/-]"),
)
