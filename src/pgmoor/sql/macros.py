"""A macro is a function that generated SQL calls, and that the engine must define first."""

from typing import NamedTuple


class Macro(NamedTuple):
    name: str
    body: str  # its parameters, AS and its expression
    lasting: bool = False  # it serves later jobs too, and is defined again only if it changes

    @property
    def definition(self) -> str:
        return f"CREATE OR REPLACE {'' if self.lasting else 'TEMP '}MACRO {self.name}{self.body}"
