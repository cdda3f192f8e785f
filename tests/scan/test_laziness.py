"""postgres_fdw sends a subquery's value as a parameter, which must not be folded as a constant would be."""

import pytest
from support.oracle import answer


@pytest.mark.parametrize(
    "condition",
    [
        "CASE WHEN id > 0 THEN true ELSE 1 / (SELECT 0) > 0 END",
        "id > 0 OR 1 / (SELECT 0) > 0",
        "CASE WHEN id > 4 THEN 1 / (SELECT 0) > 0 ELSE true END",
        "CASE WHEN gcd(id, 1) > 0 THEN id < (SELECT 3) ELSE sqrt((SELECT -1.5::numeric(5,2))) > 0 END",
        "gcd(id, 1) > 0 OR ln((SELECT 0::float8)) > 0 OR (SELECT 'x'::varchar(3)) ~ (SELECT '(')",
        "gcd(id, 1) > 0 OR (SELECT timestamp(3) '294276-01-01') + (SELECT interval '9' year) > day",
        "gcd(id, 2) = ANY ((SELECT ARRAY[2, NULL])::int[]) OR id = 1 / ((SELECT ARRAY[0]))[1] AND id > 5",
    ],
)
def test_a_branch_that_no_row_takes_does_not_fail(lake, plain, condition):
    sql = f"SELECT id FROM small WHERE {condition} ORDER BY id"
    assert answer(lake, sql) == answer(plain, sql)
