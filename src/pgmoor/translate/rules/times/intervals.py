"""These rules compute intervals from intervals and numbers."""

from collections.abc import Iterator, Sequence

from pgmoor import pgtypes as pg
from pgmoor.translate.literals import interval_parts
from pgmoor.translate.rules.base import Emit, Rule, Site
from pgmoor.translate.rules.times.limits import expect_no_overflow, interval_in_range
from pgmoor.translate.rules.times.parts import DAY, HOUR, MINUTE, interval, rint, with_parts
from pgmoor.translate.values import Context, let


def _sum(template: str) -> Emit:
    return lambda site: interval_in_range(site.context, template, *site.sql)


def _rounded(context: Context, number: str, size: str, exact: str) -> str:
    """Round a float to a whole one, unless it is so near a half that the server's processor decides.

    Compilers for ARM fuse a product with the sum that follows. That skips a rounding of a number of the given size,
    which changes nothing where the product is `exact`.
    """

    def rounded(x: str) -> str:
        whole = f"CAST({rint(x)} AS DOUBLE)"
        clear = f"{exact} OR abs({x} - {whole}) < 0.5 - ({size}) * {2**-51}"
        return context.assuming(clear, whole, "an interval halfway between two microseconds")

    return let(rounded, number)


def _with_fractions(context: Context, scaled: Sequence[str], exact: Sequence[str]) -> str:
    """Make an interval of floats as PostgreSQL does: a month's fraction goes to the days, and a day's to the time."""
    months, days, micros = scaled

    def over_days(spare: str) -> str:
        def over_seconds(seconds: str) -> str:
            carried = f"trunc({seconds} / 86400)"
            rest = f"({seconds} - {carried} * 86400)"
            alone = f"{seconds} = 0 OR {micros} = 0 OR ({exact[2]}) AND {seconds} = trunc({seconds})"
            time = _rounded(context, f"{micros} + {rest} * 1e6", f"abs({micros}) + abs({rest}) * 1e6", alone)
            return interval(f"trunc({months})", f"trunc({days}) + {carried} + trunc({spare})", time)

        fraction = f"({days} - trunc({days}) + {spare} - trunc({spare})) * 86400 * 1e6"
        size = f"(abs({days}) + abs({spare}) + 1) * {DAY}"
        return let(over_seconds, f"{_rounded(context, fraction, size, exact[1])} / 1e6")

    fraction = f"({months} - trunc({months})) * 30 * 1e6"
    return let(over_days, f"{_rounded(context, fraction, f'(abs({months}) + 1) * 3e7', exact[0])} / 1e6")


def _scale(site: Site) -> str:
    context = site.context
    span, factor = site.args if site.args[0].oid == pg.INTERVAL else site.args[::-1]
    expect_no_overflow(context)

    def scaled(months: str, days: str, micros: str, f: str) -> str:
        def is_exact(part: str, product: str) -> str:
            short = f"{f} * 1024 = trunc({f} * 1024) AND abs({product}) < {2**42}"
            return f"{part} BETWEEN -1 AND 1 OR {short}" if site.name == "*" else "true"

        def general(*names: str) -> str:
            return _with_fractions(context, names, list(map(is_exact, (months, days, micros), names)))

        products = [f"(CAST({part} AS DOUBLE) {site.name} {f})" for part in (months, days, micros)]
        constant = interval_parts(span.text) if span.text else (1, 1, 1)
        simply = interval(*(product if part else None for product, part in zip(products, constant, strict=True)))
        if not any(constant[:2]):
            sql = interval(micros=products[2])
        elif site.name == "*":
            sql = f"CASE WHEN {f} = trunc({f}) THEN {simply} ELSE {let(general, *products)} END"
        else:
            sql = let(general, *products)
        return context.failing(f"{f} = 0 AND {micros} IS NOT NULL", sql) if site.name == "/" else sql

    return with_parts(scaled, span, factor.sql)


def _justify(site: Site) -> str:
    """Each function divides a total, so that the parts which it touches come out with one sign."""
    expect_no_overflow(site.context)

    def justified(months: str, days: str, micros: str) -> str:
        if site.name == "justify_days":
            return let(lambda n: interval(f"{n} // 30", f"{n} % 30", micros), f"{months} * 30 + {days}")
        if site.name == "justify_hours":
            return let(lambda n: interval(months, f"{n} // {DAY}", f"{n} % {DAY}"), f"{days} * {DAY} + {micros}")
        total = f"({months} * 30 + {days}) * {DAY} + {micros}"
        return let(lambda n: interval(f"{n} // {30 * DAY}", f"{n} // {DAY} % 30", f"{n} % {DAY}"), total)

    return with_parts(justified, site.args[0])


def _made(site: Site) -> str:
    if len(site.args) != 7:
        site.decline("with arguments left out")
    expect_no_overflow(site.context)
    years, months, weeks, days, hours, minutes, seconds = site.sql
    micros = f"CAST({hours} AS BIGINT) * {HOUR} + CAST({minutes} AS BIGINT) * {MINUTE} + {rint(f'{seconds} * 1e6')}"
    return interval(f"{years} * 12 + {months}", f"{weeks} * 7 + {days}", micros)


def rules() -> Iterator[Rule]:
    for sign in "+-":
        yield Rule(f"{sign}(interval,interval)", _sum(f"{{0}} {sign} {{1}}"))
    yield Rule("-(interval)", _sum("- {0}"))
    for signature in ("*(interval,float8)", "*(float8,interval)", "/(interval,float8)"):
        yield Rule(signature, _scale)
    for name in ("days", "hours", "interval"):
        yield Rule(f"justify_{name}(interval)", _justify)
    # An infinite interval never reaches DuckDB.
    yield Rule("isfinite(interval)", "CASE WHEN {0} IS NOT NULL THEN true END")
    fixed = {0: ("1",), 1: ("-14",), 2: ("2",), 4: ("25",), 5: ("-61",)}
    yield Rule("make_interval(int4,int4,int4,int4,int4,int4,float8)", _made, samples=fixed)
