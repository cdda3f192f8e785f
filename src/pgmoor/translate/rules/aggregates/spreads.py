"""These rules cover the variance, correlation and regression of floats. As in a sum, the last bits are open."""

from collections.abc import Iterator

from pgmoor.translate.rules.base import Rule, Site
from pgmoor.translate.statistics import opaque

_NOTE = "the last bits depend on the order of rows, as in PostgreSQL"
# Each is a template over the number of rows, the means, and the population's variances and covariance.
_OF_ONE = {
    "var_pop": "{var_x}",
    "stddev_pop": "sqrt({var_x})",
    **dict.fromkeys(("var_samp", "variance"), "{sample_var_x}"),
    **dict.fromkeys(("stddev_samp", "stddev"), "sqrt({sample_var_x})"),
}
_OF_TWO = {
    "covar_pop": "{covar}",
    "covar_samp": "{sample_covar}",
    "corr": "{covar} / nullif(sqrt({var_x} * {var_y}), 0)",
    "regr_avgx": "{mean_x}",
    "regr_avgy": "{mean_y}",
    "regr_sxx": "{var_x} * {n}",
    "regr_syy": "{var_y} * {n}",
    "regr_sxy": "{covar} * {n}",
    "regr_slope": "{covar} / nullif({var_x}, 0)",
    "regr_intercept": "{mean_y} - {mean_x} * {covar} / nullif({var_x}, 0)",
    "regr_r2": "CASE WHEN {var_x} <> 0 THEN coalesce({covar} * {covar} / nullif({var_x} * {var_y}, 0), 1) END",
}


def _operands(site: Site) -> list[str]:
    """Return the arguments as doubles, each NULL where the other is."""
    values = [f"CAST({sql} AS DOUBLE)" for sql in site.sql]
    if len(values) == 1:
        return values
    return [f"CASE WHEN {other} IS NOT NULL THEN {own} END" for own, other in (values, values[::-1])]


def _is_usual(site: Site, value: str, count: str) -> str:
    """PostgreSQL fails on huge values. Where the spread is lost in rounding, as for 0.1 thrice, it gives noise."""
    least, most = (site.aggregate(name, opaque(value)) for name in ("min", "max"))
    size = f"greatest(abs({least}), abs({most}))"
    adds_exactly = f"{count} <= 2 OR {most} * 256 = floor({most} * 256) AND {size} * {count} < 1e13"
    clear = f"{most} - {least} > greatest({size} * 1e-7, 1e-60) OR {most} = {least} AND ({adds_exactly})"
    return f"{size} < 1e60 AND ({clear})"


def _spread(site: Site) -> str:
    if site.clauses.order:
        site.decline("with ORDER BY, which fixes the last bits")
    if site.clauses.distinct and len(site.args) > 1:
        site.decline("with DISTINCT")
    values = _operands(site)
    y, x = values[0], values[-1]
    count = site.aggregate("count", x)
    sql = (_OF_ONE | _OF_TWO)[site.name].format(
        n=count,
        mean_x=f"({site.aggregate('sum', x)} / {count})",
        mean_y=f"({site.aggregate('sum', y)} / {count})",
        var_x=site.aggregate("var_pop", x),
        var_y=site.aggregate("var_pop", y),
        sample_var_x=site.aggregate("var_samp", x),
        covar=site.aggregate("covar_pop", y, x),
        sample_covar=site.aggregate("covar_samp", y, x),
    )
    usual = " AND ".join(_is_usual(site, value, count) for value in values)
    return site.context.assuming(f"{count} = 0 OR {usual}", f"({sql})", "floats that are huge or hardly differ")


def _pairs(site: Site) -> str:
    if site.clauses.distinct:
        site.decline("with DISTINCT")
    return site.aggregate("count", _operands(site)[0])


def rules() -> Iterator[Rule]:
    for name in _OF_ONE:
        yield Rule(f"{name}(float4)", _spread, _NOTE)
        yield Rule(f"{name}(float8)", _spread, _NOTE)
    for name in _OF_TWO:
        yield Rule(f"{name}(float8,float8)", _spread, _NOTE)
    yield Rule("regr_count(float8,float8)", _pairs)
