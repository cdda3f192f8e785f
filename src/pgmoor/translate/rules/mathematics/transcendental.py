"""These rules cover the functions of floats that come from the C library, if arithmetic.py finds the server's alike."""

from collections.abc import Iterator

from pgmoor.translate.rules.base import Rule, Site

_NOTE = "if the server's C library gives the same bits as the gateway's; not on a cluster"
_FINITE = "isfinite({0})"
# PostgreSQL has its own errors and results outside these ranges.
_USUAL = {
    **dict.fromkeys(("ln", "log10"), "{0} > 0 AND isfinite({0})"),
    **dict.fromkeys(("cbrt", "sin", "cos", "tan", "atan"), _FINITE),
    **dict.fromkeys(("asin", "acos"), "abs({0}) <= 1"),
    "exp": "abs({0}) < 700",
    "atan2": "isfinite({0}) AND isfinite({1})",
    "power": "CASE WHEN {0} = 0 THEN {1} > 0 AND isfinite({1}) "
    "ELSE ({0} > 0 OR {1} = floor({1})) AND abs({1} * ln(abs({0}))) < 700 END",
}
_SYNONYMS = {"log": "log10", "pow": "power", "^": "power"}


def _from_library(site: Site) -> str:
    name = _SYNONYMS.get(site.name, site.name)
    environment = site.context.environment
    if name not in environment.arithmetic or environment.spread:
        site.decline("whose last bit depends on the machine")
    operands = ", ".join(f"{{{n}}}" for n in range(len(site.args)))
    return site.fill(f"{name}({operands})", assumes=(_USUAL[name], f"{name} of these values"))


def rules() -> Iterator[Rule]:
    for name in (*_USUAL, *_SYNONYMS):
        arguments = "float8,float8" if "{1}" in _USUAL[_SYNONYMS.get(name, name)] else "float8"
        yield Rule(f"{name}({arguments})", _from_library, _NOTE)
