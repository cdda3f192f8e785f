"""These rules read jsonb and json. translate/documents takes every call that it can before a rule is asked."""

from collections.abc import Iterator

from pgmoor.lake.nested.members import Aspect
from pgmoor.translate.documents import spelling
from pgmoor.translate.documents.values import scalar_key
from pgmoor.translate.rules.base import Rule, Site, quoted

_KEYS = {"text": quoted("a", "b c"), "int4": ("0", "1", "-1"), "_text": quoted("{a,a}", "{a}", "{0}")}
_DOCUMENTS = quoted('{"a":{"a":true}}', "[1.5]", '"a"', "{}")
_PATHS = quoted("$.a", '$[0] ? (!(@.a == "x") || @ > 1)')
_PREDICATES = quoted("$ != null", "exists($[last].a) || $ <= -0.5")
_SIMPLE_PATHS = "a constant lax path of keys, subscripts, [*] and comparisons with constants"
_NO_CONTAINERS = "not for an object or an array"


def _left_over(site: Site) -> str:
    site.decline("with this operand")


def _equality(site: Site) -> str:
    left, right = (scalar_key(site.context, arg) for arg in site.args)
    return f"({left} {site.name} {right})"


def _by_key(signature: str, note: str) -> Rule:
    return Rule(signature, _left_over, note, samples={1: _KEYS[signature[:-1].rpartition(",")[2]]}, any_form=True)


def rules() -> Iterator[Rule]:
    for signature in (*spelling.STEPS, *spelling.KEY_TESTS):
        yield _by_key(signature, "constant keys")
    for signature in (*spelling.TEXT_STEPS, spelling.JSON_TEXT_STEP):
        yield _by_key(signature, f"constant keys; {_NO_CONTAINERS}")
    for signature in spelling.ASPECTS:
        yield Rule(signature, _left_over, any_form=True)
    for signature in spelling.CASTS:
        yield Rule(signature, _left_over, "not where it rounds to an integer", any_form=True)
    for signature in (*spelling.SETS, *spelling.PAIRS):
        yield Rule(signature, _left_over, any_form=True, expands=True)
    for signature, aspect in spelling.PATHS.items():
        samples = {1: _PREDICATES if aspect is Aspect.MATCHES else _PATHS, 2: quoted("{}"), 3: ("true",)}
        expands = signature == spelling.PATH_SET
        yield Rule(signature, _left_over, _SIMPLE_PATHS, samples=samples, any_form=True, expands=expands)
    yield Rule(spelling.CONTAINS, _left_over, "a constant on the right", samples={1: _DOCUMENTS}, any_form=True)
    yield Rule(spelling.CONTAINED, _left_over, "a constant on the left", samples={0: _DOCUMENTS}, any_form=True)
    for signature in (spelling.EQUAL, spelling.UNEQUAL):
        yield Rule(signature, _equality, f"{_NO_CONTAINERS}, unless the other side is a constant scalar", any_form=True)
