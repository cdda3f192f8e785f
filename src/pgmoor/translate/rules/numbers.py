"""These rules cover integers and floats. Those whose last bit depends on the C library are in transcendental.py."""

from collections.abc import Iterator
from itertools import product

from pgmoor.translate.rules.base import Rule, Site, engine

INTEGERS = ("int2", "int4", "int8")
FLOATS = ("float4", "float8")
_WIDER = {"SMALLINT": "INTEGER", "INTEGER": "BIGINT", "BIGINT": "HUGEINT"}
# PostgreSQL rounds a float to the nearest even integer.
_RINT = "CASE WHEN abs({0} - trunc({0})) = 0.5 THEN 2 * round({0} / 2) ELSE round({0}) END"


def _integer_arithmetic(site: Site) -> str:
    result = engine(max(site.call.routine.arguments))
    # DuckDB rewrites x + 1 > 5 as x > 4, and sum(x + 1) as sum(x) + count(x), which would lose the overflow.
    working = _WIDER[result] if any(arg.constant for arg in site.args) else result
    left, right = (f"CAST({sql} AS {working})" for sql in site.sql)
    return f"CAST({left} {site.name} {right} AS {result})"


def _integer_division(site: Site) -> str:
    if site.args[1].text in (None, "0", "-1"):
        site.context.raises += 1
    left, right = (f"CAST({sql} AS {engine(max(site.call.routine.arguments))})" for sql in site.sql)
    return f"({left} {'//' if site.name == '/' else '%'} {right})"


def _float_arithmetic(operator: str, left: str, right: str) -> Rule:
    kind = engine(max(left, right))
    result = f"(CAST({{0}} AS {kind}) {operator} CAST({{1}} AS {kind}))"
    # DuckDB follows IEEE 754; PostgreSQL raises on overflow, underflow and division by zero.
    overflows = f"isinf({result}) AND isfinite({{0}})"
    underflows = f"{result} = 0 AND {{0}} <> 0"
    fails = {
        "*": f"{overflows} AND isfinite({{1}}) OR {underflows} AND {{1}} <> 0",
        "/": f"{{1}} = 0 AND NOT isnan({{0}}) OR {overflows} OR {underflows} AND isfinite({{1}})",
    }.get(operator, f"{overflows} AND isfinite({{1}})")
    return Rule(f"{operator}({left},{right})", result, fails=fails)


def _shift_within(name: str) -> tuple[str, str]:
    return f"{{1}} BETWEEN 0 AND {int(name[-1]) * 8 - 1}", "a shift beyond the type's bits"


def rules() -> Iterator[Rule]:
    for left, right in product(INTEGERS, repeat=2):
        for operator in "+-*":
            yield Rule(f"{operator}({left},{right})", _integer_arithmetic, raises=True)
        yield Rule(f"/({left},{right})", _integer_division)
        if left != right:
            yield Rule(f"{left}({right})", f"CAST({{0}} AS {engine(left)})", raises=left < right)
    for name in INTEGERS:
        for signature in (f"%({name},{name})", f"mod({name},{name})"):
            yield Rule(signature, _integer_division)
        yield Rule(f"-({name})", f"CAST(-CAST({{0}} AS {_WIDER[engine(name)]}) AS {engine(name)})", raises=True)
        yield Rule(f"abs({name})", f"CAST(abs(CAST({{0}} AS {_WIDER[engine(name)]})) AS {engine(name)})", raises=True)
        yield Rule(f"&({name},{name})", "{0} & {1}")
        yield Rule(f"|({name},{name})", "{0} | {1}")
        yield Rule(f"#({name},{name})", "xor({0}, {1})")
        yield Rule(f"~({name})", "~ {0}")
        yield Rule(f"@({name})", f"CAST(abs(CAST({{0}} AS {_WIDER[engine(name)]})) AS {engine(name)})", raises=True)
        yield Rule(f">>({name},int4)", f"CAST({{0}} >> {{1}} AS {engine(name)})", assumes=_shift_within(name))
    yield Rule("int4(bool)", "CAST({0} AS INTEGER)")
    yield Rule("bool(int4)", "{0} <> 0")

    for operator, left, right in product("+-*/", FLOATS, FLOATS):
        yield _float_arithmetic(operator, left, right)
    for name in FLOATS:
        yield Rule(f"-({name})", "- {0}")
        yield Rule(f"abs({name})", "abs({0})")
        for integer in INTEGERS:
            yield Rule(f"{name}({integer})", f"CAST({{0}} AS {engine(name)})")
            rounded = _RINT.format("CAST({0} AS DOUBLE)")
            yield Rule(f"{integer}({name})", f"CAST({rounded} AS {engine(integer)})", raises=True)
    yield Rule("float8(float4)", "CAST({0} AS DOUBLE)")
    yield Rule("float4(float8)", "CAST({0} AS FLOAT)", fails="{0} <> 0 AND CAST({0} AS FLOAT) = 0")
    for name in ("floor", "ceil", "ceiling", "trunc"):
        yield Rule(f"{name}(float8)", name + "({0})")
    yield Rule("round(float8)", _RINT)
    yield Rule("sqrt(float8)", "sqrt({0})", fails="{0} < 0")
    yield Rule("|/(float8)", "sqrt({0})", fails="{0} < 0")
    for name, operator in (("radians", "*"), ("degrees", "/")):
        result = f"({{0}} {operator} CAST('0.0174532925199432957692' AS DOUBLE))"
        fails = f"isinf({result}) AND isfinite({{0}}) OR {result} = 0 AND {{0}} <> 0"
        yield Rule(f"{name}(float8)", result, fails=fails)
    yield Rule("sign(float8)", "CAST(CASE WHEN isnan({0}) THEN 0 ELSE sign({0}) END AS DOUBLE)")
