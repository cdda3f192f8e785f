"""These rules cover regular expressions, for the constant patterns on which PostgreSQL and RE2 provably agree."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from pgmoor.caching import remembered
from pgmoor.sql.quoting import duck_literal
from pgmoor.translate.rules.base import Emit, Rule, Site, quoted
from pgmoor.translate.rules.text.characters import EVERYTHING, Chars, Ctype, has_dotless_i, is_ascii
from pgmoor.translate.rules.text.regex_preference import check_agreement, check_size
from pgmoor.translate.rules.text.regex_syntax import (
    Constraint,
    Group,
    Pattern,
    Repeat,
    Unsupported,
    for_ascii,
    may_be_empty,
    parse,
    to_re2,
    walk,
)
from pgmoor.translate.values import once, padded

_NODE_BYTES = 512
_START = Constraint(r"\A")
_END = Constraint(r"\z")
_REST = Repeat(EVERYTHING, 0, None, "longer")
_REFERENCE = re.compile(r"\\([1-9&\\])|\\")
_PATTERNS = quoted("^a.c", "b+|^$", "[0-9]{2}", "(?:y.)", "\\d%", "[^a-z]$", "", "(\\w)(b)?", "([^,]*),")


def _parse(text: str, ctype: Ctype, ignores_case: bool) -> Pattern | None:
    try:
        pattern = parse(text, ctype, ignores_case)
        check_size(pattern.root)
    except Unsupported:
        return None
    return pattern


def _check(root: Group, wanted: tuple[int, ...]) -> bool:
    try:
        check_agreement(root, wanted)
    except Unsupported:
        return False
    return True


_parsed = remembered(_parse, 256, lambda text, *_: len(text) * _NODE_BYTES)
_agrees = remembered(_check, 256, lambda root, _: sum(_NODE_BYTES for _ in walk(root)))


@dataclass(frozen=True)
class _Search:
    """A `_Search` is a call's pattern, with its flags."""

    site: Site
    pattern: Pattern
    is_global: bool
    in_ascii: bool = False  # the text is known to be

    @property
    def root(self) -> Group:
        return self.pattern.root

    @property
    def every_group(self) -> tuple[int, ...]:
        return tuple(range(1, self.pattern.groups + 1))

    def _literal(self, wanted: tuple[int, ...] = ()) -> str:
        return duck_literal(to_re2(for_ascii(self.root) if self.in_ascii else self.root, wanted))

    def test(self, text: str) -> str:
        """Whether a pattern matches does not depend on which match is preferred."""
        return f"regexp_matches({text}, {self._literal()})"

    def capturing(self, *wanted: int) -> str:
        """Return the pattern as a literal, in which the wanted groups are numbered from 1."""
        if not _agrees(self.root, wanted):
            self.site.decline("with a pattern that may match in several ways")
        return self._literal(wanted)

    def repeated(self) -> "_Search":
        """The engines go on differently after a match that is empty."""
        if may_be_empty(self.root) and not self.is_anchored:
            self.site.decline("with a pattern that may match nothing")
        return self

    @property
    def is_anchored(self) -> bool:
        return all(branch[:1] == (_START,) for branch in self.root.branches)

    def group(self, text: str, number: int) -> str:
        """Return a group's text in the first match, and NULL if it has none. The whole match is group 0."""
        arguments = f"{text}, {self.capturing(number)}, 1" if number else f"{text}, {self.capturing()}"
        groups = (part for part in walk(self.root) if isinstance(part, Group) and part.number == number)
        if not may_be_empty(next(groups, self.root)):
            return f"nullif(regexp_extract({arguments}), '')"
        return f"regexp_extract_all({arguments})[1]"

    def first_match(self, text: str) -> str:
        groups = (part for part in walk(self.root) if isinstance(part, Group) and part.number)
        if self.pattern.groups < 2 or any(map(may_be_empty, groups)):
            items = f"[{', '.join(self.group(text, number) for number in self.every_group or (0,))}]"
        else:  # one search gives them all, but does not tell an empty group from an absent one
            names = ", ".join(f"'g{number}'" for number in self.every_group)
            found = f"regexp_extract({text}, {self.capturing(*self.every_group)}, [{names}])"
            members = ", ".join(f"nullif(hit['g{number}'], '')" for number in self.every_group)
            items = f"invoke(lambda hit: [{members}], {found})"
        return f"CASE WHEN {self.test(text)} THEN {items} END"


def _searching(write: Callable[[_Search, str], str], flags_at: int | None = None, allowed: str = "ci") -> Emit:
    """Make a rule of `write`, which gets the call's search and the SQL of its text."""

    def emit(site: Site) -> str:
        flags = site.constant(flags_at) if flags_at is not None and flags_at < len(site.args) else ""
        if not set(flags) <= {*allowed, "s"}:
            site.decline("with these flags")
        source = site.constant(1)
        ignores_case = site.name.endswith("*") or flags.rfind("i") > flags.rfind("c")
        collation = site.call.collation
        pattern = _parsed(source, Ctype.of(collation), ignores_case)
        if not pattern or (collation and has_dotless_i(collation) and (ignores_case or source.startswith("(?i"))):
            site.decline("with this pattern")
        search = _Search(site, pattern, "g" in flags)

        def guarded(text: str) -> str:
            sql = write(search, text)
            if not pattern.doubt:
                return sql
            sure = f"NOT regexp_matches({text}, {duck_literal(pattern.doubt.re2)})"
            sql = site.context.assuming(sure, sql, "rare letters, digits or spaces")
            return f"CASE WHEN {is_ascii(text)} THEN {write(replace(search, in_ascii=True), text)} ELSE {sql} END"

        return f"({once(guarded, padded(site.args[0]))})"

    return emit


def _test(search: _Search, text: str) -> str:
    return f"{'NOT ' if search.site.name.startswith('!') else ''}{search.test(text)}"


def _substring(search: _Search, text: str) -> str:
    return search.group(text, min(search.pattern.groups, 1))


def _marker(root: Group) -> str | None:
    """Return the fixed text, if the pattern matches it and all that follows, as one that cuts a URL short does."""
    parts = root.branches[0] if len(root.branches) == 1 else ()
    parts = parts[:-1] if parts[-1:] == (_END,) else parts
    characters = [part.only if isinstance(part, Chars) else None for part in parts[:-1]]
    return "".join(filter(None, characters)) if parts[-1:] == (_REST,) and all(characters) else None


def _replace(search: _Search, text: str) -> str:
    replacement = search.site.constant(2)
    if not replacement and (marker := _marker(search.root)):
        return f"split_part({text}, {duck_literal(marker)}, 1)"  # in a third of the time
    named = {int(found[1]) for found in _REFERENCE.finditer(replacement) if (found[1] or "").isdigit()}
    wanted = tuple(number for number in search.every_group if number in named)
    spellings = {str(number): f"\\{n}" for n, number in enumerate(wanted, 1)} | {"&": "\\0", "\\": "\\\\"}
    # A group that the pattern lacks stands for nothing, and any other backslash for itself.
    rewrite = _REFERENCE.sub(lambda found: spellings.get(found[1] or "\\", ""), replacement)
    options = ", 'g'" if search.is_global and not search.repeated().is_anchored else ""
    return f"regexp_replace({text}, {search.capturing(*wanted)}, {duck_literal(rewrite)}{options})"


def _all_matches(search: _Search, text: str) -> str:
    if not search.is_global or search.repeated().is_anchored:
        return f"CASE WHEN {search.test(text)} THEN [{search.first_match(text)}] END"
    lists = [f"regexp_extract_all({text}, {search.capturing(number)}, 1)" for number in search.every_group]
    lists = lists or [f"regexp_extract_all({text}, {search.capturing()})"]
    members = ", ".join(f"hit[{n}]" for n in range(1, len(lists) + 1))
    return f"list_transform(list_zip({', '.join(lists)}), lambda hit: [{members}])"


def _count(search: _Search, text: str) -> str:
    if search.repeated().is_anchored:
        return f"CAST({search.test(text)} AS INTEGER)"
    return f"CAST(len(regexp_extract_all({text}, {search.capturing()})) AS INTEGER)"


def _position(search: _Search, text: str) -> str:
    before = duck_literal(rf"\A((?s:.)*?){to_re2(search.root)}")
    found = f"CAST(length(regexp_extract({text}, {before}, 1)) + 1 AS INTEGER)"
    return f"CASE WHEN {search.test(text)} THEN {found} WHEN {text} IS NOT NULL THEN 0 END"


def _nth(search: _Search, text: str) -> str:
    """Translate regexp_substr, whose further arguments are the start, which match, the flags and which group."""
    site = search.site
    start, nth, group = (
        int(site.constant(n)) if n < len(site.args) else usual for n, usual in ((2, 1), (3, 1), (5, 0))
    )
    group = 0 if (group, search.pattern.groups) == (1, 0) else group
    if start != 1 or nth < 1 or not 0 <= group <= search.pattern.groups:
        site.decline("with these positions")
    if nth == 1:
        return search.group(text, group)
    if may_be_empty(search.root):
        site.decline("with a pattern that may match nothing")
    return f"regexp_extract_all({text}, {search.capturing(group)}, {min(group, 1)})[{nth}]"


def _split(search: _Search, text: str) -> str:
    # DuckDB searches what is left of the text as if nothing came before it.
    looks_back = any(isinstance(part, Constraint) and part != _END for part in walk(search.root))
    if looks_back or may_be_empty(search.root):
        search.site.decline("with a pattern that looks back or may match nothing")
    return f"string_split_regex({text}, {search.capturing()})"


def _unnested(emit: Emit) -> Emit:
    return lambda site: f"unnest({emit(site)})"


def rules() -> Iterator[Rule]:
    rule = partial(Rule, counts_characters=True, bytewise=True, samples={1: _PATTERNS})
    plain = "a constant pattern without back references or lookarounds"
    agreed = f"{plain}, whose first match is also its longest"
    for operand in ("text", "bpchar"):
        for operator in ("~", "!~", "~*", "!~*"):
            yield rule(f"{operator}({operand},text)", _searching(_test), plain)
    yield rule("substring(text,text)", _searching(_substring), agreed)
    yield rule("regexp_count(text,text)", _searching(_count), agreed)
    yield rule("regexp_instr(text,text)", _searching(_position), plain)
    for more in ("", ",text"):
        flagged = partial(rule, samples={1: _PATTERNS, 2: quoted("i")})
        yield flagged(f"regexp_like(text,text{more})", _searching(_test, 2), plain)
        yield flagged(f"regexp_match(text,text{more})", _searching(_Search.first_match, 2), agreed)
        yield flagged(f"regexp_split_to_array(text,text{more})", _searching(_split, 2), agreed)
        yield flagged(f"regexp_split_to_table(text,text{more})", _unnested(_searching(_split, 2)), agreed, expands=True)
        every = _unnested(_searching(_all_matches, 2, "cig"))
        yield flagged(f"regexp_matches(text,text{more})", every, agreed, expands=True)
        samples = {1: _PATTERNS, 2: quoted("<\\1\\&\\x>"), 3: quoted("gi")}
        yield rule(f"regexp_replace(text,text,text{more})", _searching(_replace, 3, "cig"), agreed, samples=samples)
    further = ("int4", "int4", "text", "int4")
    samples = {1: _PATTERNS[-3:], 2: ("1",), 3: ("2",), 4: quoted("i"), 5: ("1",)}
    for count in range(len(further) + 1):
        signature = f"regexp_substr({','.join(('text', 'text', *further[:count]))})"
        yield rule(signature, _searching(_nth, 4), agreed, samples=samples)
