SELECT id FROM member JOIN lk USING (id) WHERE (org, email) > (1, 'ann@x') -- row comparison with two schemas
SELECT id, (org, email) <= (1, 'bob@x'), (email, org) >= ('BOB@X', id) FROM member JOIN lk USING (id) -- row comparison with NULLs
SELECT id, (org, email, i2) < (1, 'bob@x', 0), gcd(i2::int, 2) FROM member JOIN lk USING (id) -- row comparison of three
SELECT id FROM member JOIN lk USING (id) WHERE (org, email) NOT IN (SELECT org, email FROM banned) -- row NOT IN with two schemas
SELECT id, (org, email) IN (SELECT org, email FROM banned) FROM member JOIN lk USING (id) -- row IN with two schemas
SELECT id, (org, email) <> ALL (SELECT org, email FROM banned) FROM member JOIN lk USING (id) -- row <> ALL
SELECT id, (org, email) = ALL (SELECT org, email FROM banned) FROM member JOIN lk USING (id) -- row = ALL
SELECT id, (id, t) > ANY (SELECT id, t FROM lo) FROM lk -- row > ANY
SELECT id FROM lk WHERE (id, t) = (SELECT id, t FROM lo WHERE id = 1) -- row = subquery
SELECT id FROM lk WHERE (id, t) IN (SELECT id, t FROM lo) -- row IN
SELECT id, email IS DISTINCT FROM upper(email)::extras.citext FROM member JOIN lk USING (id) -- IS DISTINCT FROM of an extension
SELECT id, nullif(email, 'BOB@X'), CASE email WHEN 'ANN@X' THEN 1 END FROM member JOIN lk USING (id) -- NULLIF of an extension
SELECT id, email = ANY ('{BOB@X,CY@X}'), greatest(email, 'b') FROM member JOIN lk USING (id) -- ANY of an extension
SELECT lower(min(email)), count(*) FROM member JOIN lk USING (id) GROUP BY email -- grouping by an extension's type
SELECT id FROM member JOIN lk USING (id) ORDER BY email DESC, id -- sorting by an extension's type
SELECT id FROM lk WHERE (id, i2) IS DISTINCT FROM NULL -- row IS DISTINCT FROM NULL
SELECT id, (i2, i8) IS NOT DISTINCT FROM NULL, (i2, i8) IS NULL, (i2, i8) IS NOT NULL FROM lk -- row IS NULL
SELECT id, p IS NOT DISTINCT FROM NULL, p IS DISTINCT FROM NULL, p IS NULL, p IS NOT NULL FROM paired JOIN lk USING (id) -- composite IS NULL
SELECT id FROM paired JOIN lk USING (id) WHERE p IS NOT DISTINCT FROM NULL -- composite IS NOT DISTINCT FROM NULL
SELECT id, ROW(p, i2) IS NULL, ROW(p) IS NOT NULL, ROW() IS NULL FROM paired JOIN lk USING (id) -- nested row IS NULL
SELECT id, p IS DISTINCT FROM ROW(1, NULL)::pair, p = ROW(1, NULL)::pair FROM paired JOIN lk USING (id) -- composite comparison
SELECT id, ROW(id, i2)::pair = ROW(id, i2)::pair, ROW(id, i2)::pair < ROW(id, 4)::pair FROM lk -- cast rows compare as records
SELECT id, r = s, r < s, r IS DISTINCT FROM s FROM (SELECT id, ROW(i2, t) r, ROW(i2, t) s FROM lk) x -- records from a subquery
SELECT id FROM (SELECT id, ROW(i2, t) r, ROW(i2, t) s FROM lk) x WHERE r = s -- a filter on records moves down
SELECT id FROM (SELECT id, ROW(i2, t) r FROM lk) x WHERE r IS DISTINCT FROM NULL -- a null test on a record moves down
SELECT id, (ROW(i2, t), 1) = (ROW(i2, t), 1) FROM lk -- nested rows
SELECT id, nullif(ROW(id, i2), ROW(5, NULL::int2)) FROM lk -- NULLIF of rows
SELECT id, ROW(id, i2) = ANY (ARRAY[ROW(5, NULL::int2)]) FROM lk -- row = ANY of an array
SELECT id, (id, i2) IS DISTINCT FROM (5, NULL) FROM lk -- rows are distinct
SELECT id, coalesce(p, ROW(0, 0)::pair), (p).a FROM paired JOIN lk USING (id) -- field of a composite
SELECT count(*) FROM lk GROUP BY (ROW(b, i2 > 0)::text) -- grouping by a row's text
SELECT count(DISTINCT (b, i2 > 0)) FROM lk -- distinct rows in an aggregate
SELECT count(*) FROM (SELECT DISTINCT t FROM lk ORDER BY t USING <~) x -- DISTINCT with the equality of ORDER BY USING
SELECT count(*) FROM lk GROUP BY t ORDER BY t USING <~ -- GROUP BY with the equality of ORDER BY USING
SELECT count(*) FROM (SELECT DISTINCT ON (t) t FROM lk ORDER BY t USING <~) x -- DISTINCT ON with another equality
SELECT id, count(*) OVER (PARTITION BY t ORDER BY t USING <~) FROM lk -- PARTITION BY with another equality
SELECT id, rank() OVER (ORDER BY t USING <~) FROM lk -- peers under another equality
SELECT count(DISTINCT t ORDER BY t USING <~) FROM lk -- DISTINCT in an aggregate with another equality
SELECT id FROM lk ORDER BY t USING <~, id -- ORDER BY USING
SELECT t FROM lk ORDER BY t USING ~<~ -- ORDER BY a pattern operator
SELECT DISTINCT t FROM lk ORDER BY t USING ~>~ -- DISTINCT under a pattern operator
SELECT count(*) FROM (SELECT DISTINCT ROW(x) r FROM doc JOIN lk USING (id) ORDER BY r USING *<) y -- DISTINCT by image
SELECT id FROM lk ORDER BY i2 USING >, id -- ORDER BY USING >
SELECT s.id, s.info, s.spot, s.docs, count(*) FROM shop s JOIN lk ON s.id = lk.id % 3 + 1 GROUP BY s.id -- columns without equality that depend on a key
SELECT s.info ->> 'a', s.name, gcd(count(*), 2) FROM shop s JOIN lk ON s.id = lk.id % 3 + 1 GROUP BY s.id -- expressions that depend on a key
SELECT s.id, s.info, count(*) FROM lk LEFT JOIN shop s USING (id) GROUP BY s.id HAVING s.info IS NULL OR s.name > 'a' -- a key on the nullable side
SELECT s.id, (SELECT s.info::text), count(*) FROM shop s JOIN lk USING (id) GROUP BY s.id -- a subquery that depends on a key
SELECT count(*) FROM (SELECT v FROM parent JOIN lk USING (id) GROUP BY parent.id) x WHERE v > 0 -- the key of an inheritance parent
SELECT v FROM ONLY parent JOIN lk USING (id) GROUP BY parent.id -- the key of only the parent
SELECT v, count(*) FROM parted JOIN lk USING (id) GROUP BY parted.id -- the key of a partitioned table
SELECT m, w, q, p, ns, f, r, gcd(lk.id, l.id) FROM lk JOIN legacy l USING (id) -- domains come back unchecked
SELECT m, w, q, p, ns, f, r FROM lk LEFT JOIN legacy l USING (id) -- domains in a full plan
SELECT qs, gcd(lk.id, l.id) FROM lk JOIN legacy l USING (id) -- an array of a domain comes back unchecked
SELECT c, gcd(lk.id, l.id) FROM lk JOIN legacy l USING (id) -- a composite of domains comes back unchecked
SELECT pg_typeof(m)::text, kind(m), kind(w), pg_typeof(r)::text, gcd(lk.id, l.id) FROM lk LEFT JOIN legacy l USING (id) -- a domain keeps its type
SELECT to_jsonb(m), ARRAY[q], concat(m, q), gcd(lk.id, l.id) FROM lk JOIN legacy l USING (id) -- domains as polymorphic arguments
SELECT coalesce(m, m), CASE WHEN b THEN q ELSE q END, nullif(q, 2), gcd(lk.id, l.id) FROM lk JOIN legacy l USING (id) -- conditionals of domains
SELECT m, gcd(count(*), 2), max(q) FROM lk JOIN legacy l USING (id) GROUP BY m -- grouping by a domain
SELECT initcap(m), q + gcd(lk.id, 2), ns[1] FROM lk JOIN legacy l USING (id) -- functions of domains
SELECT m FROM lk JOIN legacy l USING (id) UNION SELECT m FROM legacy WHERE gcd(id, 2) = 1 -- a union of domains
SELECT id::qty, id::required FROM lk -- a cast to a domain
SELECT (id - 1)::qty FROM lk -- a failing cast to a domain
SELECT i2::required FROM lk -- a NULL cast to a domain
SELECT id, (n / 100000000)::price FROM lk -- a domain with a size
SELECT id, lag(r) OVER (ORDER BY gcd(id, 1), id), (SELECT r FROM legacy WHERE false) FROM lk JOIN legacy USING (id) -- NULLs of a NOT NULL domain
SELECT id, 'sad'::feeling, f::mood > 'sad' FROM lk JOIN legacy USING (id) -- a domain over an enum
SELECT id, NULL::no_labels FROM lk -- an enum without labels
SELECT id, '{sad,fine}'::mood[], '(1,2)'::pair, '[1,3)'::int4range @> id FROM lk -- literals that are read again
SELECT id, E'{"a": "\\n"}'::jsonb, U&'{"\0061": 1}'::jsonb FROM lk -- escaped literals that are read again
SELECT id, jsonb '{"a": 1}', CAST('{"b": 1}' AS jsonb), $x${"c": 1}$x$::jsonb FROM lk -- other spellings of literals
SELECT id, B'101', X'f', '101'::bit(3), '10'::bit(3), '1011'::varbit(2) FROM lk -- bit literals
SELECT id FROM lk JOIN doc USING (id) WHERE flags = '101' OR flags = B'010' -- a bit literal has no size
SELECT id, 'abc'::char, 'abc'::"char", 'abc'::name, 'abc'::varchar(2), 'a'::bpchar FROM lk -- short string types
SELECT id, t::char, t::"char", t::name, t::varchar(2), t::char(4) FROM lk -- casts to short string types
SELECT id, 'lo'::regclass::text, 23::regtype, 'int4'::regtype FROM lk -- object identifiers
SELECT id, interval '1.2345 s' second(2), '1 year 2 days'::interval year, ts::timestamp(0), tz::time(1) FROM lk WHERE id < 3 -- sized times
SELECT id, '0044-03-15 BC'::date, '294276-01-01'::timestamp, '24:00'::time, '12:00+03'::timetz FROM lk -- far dates
SELECT id, '{{1,2},{3,4}}'::int[], '[0:1]={1,2}'::int[], '{NULL,"NULL"}'::text[], '{a}'::name[], '{t,f}'::bool[] FROM lk -- array literals
SELECT id, 1e-20, 1e100, 0.000, 'NaN'::numeric, '-0'::float8, 0.1::float4, 1e-45::float4 FROM lk -- number literals
SELECT id, grid[1][2], grid[1:1], grid[:1], grid[0], words[2], body['a'] FROM lk JOIN doc USING (id) -- subscripts with open ends
SELECT id, grid[1][2], grid[1:1][2], grid[0], body['n'], (ARRAY[id, 2])[1], arr[2:3] FROM lk JOIN doc USING (id) -- subscripts
SELECT id, arr::text[], arr::numeric(4, 1)[], arr::varchar(1)[], arr::int8[], arr::text FROM lk -- casts of arrays
SELECT id, arr::qty[] FROM lk WHERE id < 3 -- a cast to an array of a domain
SELECT id, ARRAY[arr, arr], ARRAY[[id], [2]], ARRAY[]::int[], ARRAY[t]::varchar(1)[] FROM lk -- array constructors
SELECT id, ARRAY(SELECT id FROM lo WHERE lo.id < lk.id ORDER BY 1), ARRAY(SELECT arr FROM lo WHERE id = 1) FROM lk -- ARRAY of a subquery
SELECT id, id = ANY (ARRAY(SELECT id FROM lo)), id = ANY ((SELECT arr FROM lo WHERE id = 1)::int[]) FROM lk -- ANY of a subquery's array
SELECT id, gcd(id, 2) = ANY ((SELECT arr FROM lo WHERE lo.id = lk.id)::int[]) FROM lk -- ANY of a correlated array
SELECT id, t LIKE ANY ('{a%,Z%}'), t NOT ILIKE ALL (ARRAY['a%', NULL]), id < ALL (arr) FROM lk -- other operators with ANY
SELECT id, scaled(id), scaled(factor => 3, value => id), scaled(id, factor => id) FROM lk -- named and default arguments
SELECT id, total(id, 2), total(VARIADIC arr), concat(VARIADIC arr), format('%s', VARIADIC ARRAY[t]) FROM lk -- variadic calls
SELECT id, concat('a', NULL, id), json_build_object('a', 'b', 'c', NULL), pg_typeof('x')::text FROM lk -- literals of no type
SELECT tally(*), count(*) FROM lk -- a user's aggregate without arguments
SELECT id, tally(*) OVER (ORDER BY id), count(*) OVER (), row_number() OVER (ORDER BY id) FROM lk -- a user's aggregate without arguments as a window
SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY id), mode() WITHIN GROUP (ORDER BY b), rank(3, 'a') WITHIN GROUP (ORDER BY id DESC, t) FROM lk -- ordered sets
SELECT b, percentile_disc(CASE WHEN b THEN 0.1 ELSE 0.9 END) WITHIN GROUP (ORDER BY id) FROM lk GROUP BY b -- a direct argument that is a key
SELECT id % 2, percentile_disc((id % 2)::float8) WITHIN GROUP (ORDER BY i2) FROM lk GROUP BY id % 2 -- a direct argument of a grouped expression
SELECT string_agg(t, ',' ORDER BY id DESC) FILTER (WHERE b), array_agg(DISTINCT i2 ORDER BY i2 DESC), json_agg(id ORDER BY 1, id) FROM lk -- clauses of aggregates
SELECT string_agg(DISTINCT initcap(t), ',' ORDER BY initcap(t) DESC), array_agg(DISTINCT t COLLATE "C" ORDER BY t COLLATE "C") FROM lk -- DISTINCT with ORDER BY in the remainder
SELECT (SELECT max(lk.id) FROM lo LIMIT 1) FROM lk -- an aggregate of an outer query
SELECT id, (SELECT sum(lk.id + lo.id * 0) FROM lo), (SELECT count(*) FILTER (WHERE lk.b OR lo.id < 0) FROM lo) FROM lk -- outer columns in an aggregate
SELECT id, (SELECT sum(x) FROM (SELECT lk.id AS x FROM lo) y), (SELECT gcd(max(x), 4) FROM (SELECT lk.id AS x FROM lo) y) FROM lk -- an outer column under another name
SELECT id, (SELECT count(*) FROM lo GROUP BY lk.id) FROM lk -- grouping by an outer column
SELECT b, i2 > 0, grouping(b, i2 > 0), count(*) FROM lk GROUP BY CUBE (b, i2 > 0) -- CUBE
SELECT b, id % 2, gcd(count(*), 6) FROM lk GROUP BY DISTINCT ROLLUP (b, id % 2), ROLLUP (b) -- GROUP BY DISTINCT
SELECT b, gcd(id, 2), count(*) FROM lk GROUP BY GROUPING SETS ((b, gcd(id, 2)), (), (), (b)) HAVING b IS NULL -- repeated sets
SELECT count(*) FROM lk GROUP BY GROUPING SETS ((), ()) -- empty sets
SELECT 1 FROM lk HAVING true -- HAVING alone
SELECT 1 FROM lk WHERE false GROUP BY () -- an empty group
SELECT 'a', count(*) FROM lk WHERE id < 0 GROUP BY 1 -- grouping by a constant
SELECT id + 1, (SELECT max(id) FROM lo WHERE lo.id < lk.id) FROM lk GROUP BY id -- a key in a subquery
SELECT (id % 2) + 1, (SELECT 1) FROM lk GROUP BY id % 2 HAVING id % 2 = 1 -- an expression of a grouped expression
SELECT id % 2 = 1, id % 2 = ANY ('{1}'), count(*) FROM lk GROUP BY id % 2 = 1, id % 2 -- a key that is a comparison
SELECT nullif(i2, 3), i2 IS DISTINCT FROM 3, count(*) FROM lk GROUP BY i2, i2 = 3 -- a key that equals the inside of NULLIF
SELECT nullif(i2, 3), CASE i2 WHEN 3 THEN 1 END, count(*) FROM lk GROUP BY ROLLUP (i2, i2 = 3) -- a key that equals an arm of CASE
SELECT b AND id > 2, count(*) FROM lk GROUP BY ROLLUP (b, id > 2) -- a conjunction of keys
SELECT t COLLATE "C", count(*) FROM lk GROUP BY t ORDER BY 1 -- a key under another collation
SELECT x, count(*) FROM (SELECT id % 2 AS x, id % 2 AS y FROM lk) s GROUP BY ROLLUP (x, y) -- equal columns in grouping sets
SELECT x, y, count(*) FROM (SELECT a.b AS x, a.b AS y FROM lk a JOIN lk c USING (id)) s GROUP BY CUBE (x, y) HAVING x -- one column under two names in grouping sets
SELECT x + 1, y + 1, count(*) FROM (SELECT z AS x, y FROM (SELECT id AS z, id AS y FROM lk) r) s GROUP BY ROLLUP (x + 1, y + 1) -- equal expressions of two names in grouping sets
SELECT x FROM lk JOIN doc USING (id) GROUP BY x HAVING x::text = '1.000' -- a filter that tells equal keys apart
SELECT count(*) FROM (SELECT x, count(*) n FROM lk JOIN doc USING (id) GROUP BY x) g WHERE scale(x) >= 0 AND n = 2 -- a filter on a key's scale
SELECT id, sum(id) OVER (ORDER BY id ROWS BETWEEN CURRENT ROW AND 1 FOLLOWING EXCLUDE CURRENT ROW), sum(id) OVER (ORDER BY i2 GROUPS 1 PRECEDING EXCLUDE TIES) FROM lk -- frames
SELECT id, count(*) OVER (ORDER BY ts RANGE BETWEEN '1 day' PRECEDING AND '1 day' FOLLOWING), count(*) OVER (ORDER BY n DESC RANGE 2.5 PRECEDING) FROM lk -- frames by value
SELECT id, count(*) OVER (ORDER BY id ROWS BETWEEN 2 FOLLOWING AND UNBOUNDED FOLLOWING), count(*) OVER (ORDER BY id RANGE BETWEEN 3 PRECEDING AND 1 PRECEDING EXCLUDE GROUP) FROM lk -- frames to one side
SELECT id, sum(id) OVER w, rank() OVER (w ORDER BY id) FROM lk WINDOW w AS (PARTITION BY b), unused AS (ORDER BY t) -- named windows
SELECT id, count(*) OVER (ORDER BY id ROWS (SELECT 1) PRECEDING) FROM lk -- a frame with a subquery
SELECT b, sum(count(*)) OVER (ORDER BY b), rank() OVER (ORDER BY max(id)) FROM lk GROUP BY b -- windows over groups
SELECT id, generate_series(1, 2), count(*) OVER (PARTITION BY generate_series(1, 2)) FROM lk -- a series as a window's key
SELECT id, generate_series(1, 2), count(*) OVER () FROM lk -- a series after a window
SELECT id, generate_series(1, 3), count(*) OVER (ORDER BY generate_series(1, 2)) FROM lk -- two series around a window
SELECT DISTINCT ON (b) b, unnest(arr) FROM lk ORDER BY b, id -- DISTINCT ON before unnest
SELECT count(g) FROM (SELECT DISTINCT ON (b) b, generate_series(1, 2) g FROM lk) x -- DISTINCT ON without ORDER BY
SELECT u FROM (SELECT DISTINCT ON (u) unnest(arr) u, generate_series(1, 2) FROM lk ORDER BY u, id) x -- DISTINCT ON of unnest
SELECT DISTINCT b, unnest(arr) FROM lk -- DISTINCT of unnest
SELECT DISTINCT ON (b) b, id, generate_series(1, 3) FROM lk ORDER BY b, id LIMIT 4 -- DISTINCT ON with a series and LIMIT
SELECT unnest(arr), count(*) FROM lk GROUP BY 1 -- grouping by unnest
SELECT unnest(arr), generate_series(1, 2), count(*) FROM lk GROUP BY 1 -- a series after grouping by unnest
SELECT unnest(arr) + 1, count(*) FROM lk GROUP BY unnest(arr) -- an expression of a grouped unnest
SELECT generate_series(1, 2), count(*) FROM lk GROUP BY 1 -- grouping by a series
SELECT generate_series(1, count(*)::int / 4) FROM lk -- a series of an aggregate
SELECT unnest(arr) = ANY ('{}'::int[]) FROM lk -- unnest against an empty array
SELECT unnest(arr) IN (1, 2), unnest(arr) IS NULL FROM lk -- unnest in a list
SELECT nullif(unnest(arr), 2), generate_series(1, 2) FROM lk -- unnest in NULLIF
SELECT unnest(arr) + 1 > 2, unnest(arr) IS DISTINCT FROM NULL FROM lk -- unnest in a comparison
SELECT ARRAY[unnest(arr)], greatest(unnest(arr), 2) FROM lk -- unnest in other constructs
SELECT generate_series(1, unnest(arr)), unnest(arr) FROM lk -- nested series
SELECT id, unnest(arr), unnest(ARRAY[1, 2]) FROM lk -- unnests side by side
SELECT count(*) FROM (SELECT unnest(arr) FROM lk) x -- an unused unnest
SELECT id FROM lk ORDER BY unnest(arr), id -- ORDER BY unnest alone
SELECT id, unnest(arr) FROM lk ORDER BY id LIMIT 4 OFFSET 1 -- LIMIT after unnest
SELECT id FROM lk WHERE EXISTS (SELECT unnest(arr)) -- EXISTS of unnest
SELECT id FROM lk WHERE 2 IN (SELECT unnest(arr)) -- IN of unnest
SELECT id, g, o FROM lk, generate_series(1, id % 3) WITH ORDINALITY s(g, o) -- WITH ORDINALITY
SELECT id, u, g FROM lk LEFT JOIN LATERAL ROWS FROM (unnest(arr), generate_series(1, 2)) r(u, g) ON u > 1 -- ROWS FROM
SELECT id, a FROM lk, pairs(id % 2) -- a function of composites in FROM
SELECT id, a FROM lk, json_to_record('{"a": 1}') r(a int) -- a column definition list
SELECT id, value FROM lk, json_array_elements_text('["a"]'), coalesce(id, 1) c, current_date d -- expressions in FROM
SELECT id FROM lk, generate_series(1, 2) a, LATERAL (SELECT a + id AS s) l WHERE s = 3 -- LATERAL without FROM
SELECT id, j.t FROM (lk FULL JOIN (SELECT id::int8 FROM lo) o USING (id)) j -- a merged column of two types
SELECT u.id FROM lk RIGHT JOIN lo USING (id) AS u -- an alias for USING
SELECT count(*) FROM lk NATURAL JOIN lo -- NATURAL JOIN
SELECT a.id, x FROM lk a LEFT JOIN (SELECT id, 1 AS x FROM lo) o USING (id) WHERE x IS NULL -- a constant on the nullable side
SELECT a.id, o.id FROM lk a FULL JOIN lo o ON false -- FULL JOIN on false
SELECT a.id, c.id FROM lk a, lo o RIGHT JOIN LATERAL (SELECT a.id) c ON o.id = c.id -- LATERAL in a nested join
SELECT a.id, y FROM lk a JOIN lo o USING (id), LATERAL (SELECT gcd(a.id, o.id) AS x) l, LATERAL (SELECT x + a.i2 AS y FROM lk LIMIT 1) m -- chained LATERAL
SELECT y FROM (SELECT gcd(id, 2) AS x FROM lk) a, LATERAL (SELECT x + id AS y FROM lk) m, lk z WHERE z.id = 1 -- LATERAL after what DuckDB lacks
SELECT id, v FROM lk, LATERAL (VALUES (id), (i2)) x(v) -- LATERAL VALUES
SELECT id, v FROM lk, (VALUES ('a'), (NULL)) x(v) WHERE id = 1 -- VALUES of text
SELECT FROM lk UNION SELECT FROM lo -- a union without columns
SELECT id FROM lk INTERSECT ALL SELECT i2 FROM lo EXCEPT ALL SELECT 1.0 -- set operations of three types
SELECT t FROM lk UNION SELECT c FROM doc UNION ALL SELECT 'x' ORDER BY 1 -- a union of strings
SELECT NULL FROM lk UNION ALL SELECT t::name FROM lo -- a union with name
SELECT t::varchar FROM lk UNION ALL SELECT c FROM doc -- a union of varchar and char
SELECT c FROM doc UNION ALL SELECT t::varchar FROM lk -- a union of char and varchar
SELECT d FROM lk WHERE id < 3 UNION SELECT tz FROM lo WHERE id < 3 -- a union of dates and times
SELECT * FROM (SELECT t COLLATE "C" AS t FROM lk UNION ALL SELECT t FROM lo) u WHERE t > 'a' -- a filter on a union with a collation
SELECT * FROM (SELECT t::varchar(2) FROM lk UNION ALL SELECT t::varchar(3) FROM lo) u WHERE t > 'a' -- a union of two sizes
(SELECT id FROM lk ORDER BY id LIMIT 2) UNION ALL (SELECT id FROM lo ORDER BY id DESC LIMIT 2) ORDER BY 1 LIMIT 3 -- limits in branches
SELECT b FROM lk ORDER BY b FETCH FIRST 2 ROWS WITH TIES -- WITH TIES
SELECT gcd(id, 1) FROM lk ORDER BY gcd(id, 1) OFFSET 1 FETCH FIRST 2 ROWS WITH TIES -- WITH TIES in the remainder
SELECT id FROM lk ORDER BY id LIMIT NULL OFFSET NULL -- LIMIT NULL
SELECT id FROM lk ORDER BY id LIMIT (SELECT 2) OFFSET 1.5 -- LIMIT of a subquery
SELECT id FROM lk ORDER BY id FETCH FIRST (NULL::int + 1) ROWS WITH TIES -- WITH TIES of NULL
SELECT id, (SELECT count(*) FROM (SELECT FROM lo LIMIT lk.id) x) FROM lk -- LIMIT of an outer column
SELECT DISTINCT ON (id % 2, b) id FROM lk ORDER BY b, id % 2, id -- DISTINCT ON in another order
SELECT count(*) FROM (SELECT DISTINCT ON (b, id % 2) id FROM lk ORDER BY b) x -- DISTINCT ON beyond ORDER BY
SELECT DISTINCT ON (initcap(t) COLLATE "C") initcap(t) FROM lk ORDER BY initcap(t) COLLATE "C" DESC -- DISTINCT ON in the remainder
SELECT DISTINCT 1, 'a' FROM lk -- DISTINCT constants
WITH "true" AS (SELECT 1 AS x), "True" AS (SELECT 2 AS x), "<>" AS (SELECT 3 AS x), "1" AS (SELECT 4 AS x) SELECT a.x, b.x, c.x, d.x FROM "true" a, "True" b, "<>" c, "1" d, lk WHERE id = 1 -- names that look like tokens
WITH "None" AS (SELECT 1 AS x), "[" AS (SELECT 2 AS x), ":a" AS (SELECT 3 AS x) SELECT "None".x AS "}", "[".x AS ":b", ":a".x AS "[", id AS "false" FROM "None", "[", ":a", lk -- names that look like syntax
SELECT "true", "a b""c" FROM lk JOIN doc USING (id) -- awkward columns
WITH w AS (SELECT id FROM lk) SELECT (WITH w AS (SELECT id + 1 AS id FROM w) SELECT max(id) FROM w) FROM w -- a CTE that hides another
WITH w AS NOT MATERIALIZED (SELECT id FROM lk), unused AS (SELECT 1 / 0) SELECT count(*) FROM w a JOIN w b USING (id) -- NOT MATERIALIZED
WITH w AS MATERIALIZED (SELECT b, count(*) n FROM lk GROUP BY b) SELECT n FROM w WHERE n = (SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY n) FROM w) -- a CTE on both sides of a split
WITH a AS (SELECT id FROM lk), b AS (SELECT id FROM a WHERE id < (SELECT max(id) FROM a)) SELECT gcd(x.id, 2), (SELECT count(*) FROM b) FROM b x, a WHERE a.id = gcd(x.id, 2) -- CTEs within CTEs in a split
SELECT id, (WITH w AS (SELECT lk.id + lo.id AS s FROM lo) SELECT count(*) FROM w a JOIN w b USING (s)) FROM lk -- a correlated CTE that is used twice
WITH RECURSIVE up(n) AS (SELECT id FROM lk WHERE id = 1 UNION SELECT n + 1 FROM up WHERE n < 5) SELECT n FROM up -- recursion
WITH RECURSIVE up(n) AS (SELECT id FROM lk WHERE id = 1 UNION ALL SELECT n + 1 FROM up) SELECT id FROM lk WHERE EXISTS (SELECT FROM up WHERE n > id) -- endless recursion under EXISTS
WITH RECURSIVE up(n) AS (SELECT id FROM lk WHERE id = 1 UNION ALL SELECT n + 1 FROM up) SELECT id FROM lk WHERE id < 3 AND (id < 0 OR id + 0 <= ANY (SELECT n FROM up)) -- endless recursion under ANY
WITH RECURSIVE up(n) AS (SELECT id FROM lk WHERE id = 1 UNION ALL SELECT n + 1 FROM up) SELECT n FROM up LIMIT 3 -- endless recursion under LIMIT
WITH RECURSIVE up(n) AS (SELECT id FROM lk WHERE id = 1 UNION ALL SELECT n + 1 FROM up WHERE n < 3) SELECT id FROM lk WHERE id IN (SELECT n FROM up) -- recursion under IN
WITH RECURSIVE up(n) AS (SELECT id FROM lk WHERE id = 1 UNION ALL SELECT gcd(up.n, 0) + 1 FROM up JOIN lk ON id = up.n WHERE up.n < 4) SELECT n FROM up -- recursion in the remainder
WITH RECURSIVE up(n) AS (SELECT id::int8 FROM lk WHERE id = 1 UNION ALL SELECT id + 1 FROM up JOIN lo ON id = up.n) SELECT n FROM up -- recursion of two types
WITH RECURSIVE up(n) AS (SELECT id FROM lk WHERE id = 1 UNION ALL (WITH w AS (SELECT n FROM up) SELECT a.n + 1 FROM w a, w b WHERE a.n < 3)) SELECT n FROM up -- the working table used twice
WITH RECURSIVE up(n) AS (SELECT id FROM lk WHERE id = 1 UNION ALL SELECT n % 3 + 1 FROM up) CYCLE n SET looped USING path SELECT n, looped FROM up -- CYCLE
SELECT id, nextval('ticket') FROM lk ORDER BY id OFFSET 9 -- nextval under OFFSET
SELECT id, nextval('ticket') FROM lk ORDER BY id LIMIT 2 -- nextval under LIMIT
SELECT id, nextval('ticket') FROM lk ORDER BY id DESC LIMIT 2 OFFSET 3 -- nextval under both
SELECT id, nextval('ticket') FROM lk ORDER BY id FETCH FIRST 2 ROWS WITH TIES -- nextval under WITH TIES
SELECT DISTINCT ON (b) b, nextval('ticket') FROM lk ORDER BY b, id -- nextval under DISTINCT ON
SELECT id, nextval('ticket'), nextval('ticket') FROM lk ORDER BY id -- nextval twice
SELECT count(*), max(x) FROM (SELECT nextval('ticket') x, nextval('ticket') FROM lk) s WHERE x > 0 -- an unused nextval
SELECT sum(nextval('ticket')), avg(nextval('ticket') * 0) FROM lk -- nextval in aggregates
SELECT count(*) FROM lk WHERE nextval('ticket') > 3 -- nextval as a filter
SELECT count(*) FROM lk WHERE nextval('ticket') > 0 AND nextval('ticket') > 0 -- the same volatile filter twice
SELECT count(*) FROM lk JOIN lo USING (id) WHERE nextval('ticket') > 0 -- nextval over a join
SELECT count(*) FROM lk WHERE ROW(nextval('ticket'), id) IS NOT NULL AND (nextval('ticket'), id) > (0, 0) -- nextval in rows
SELECT count(*) FROM lk WHERE nextval('ticket') IS DISTINCT FROM 3 AND nextval('ticket') IN (2, 4, 7) -- nextval in comparisons
SELECT count(*) FROM lk WHERE (nextval('ticket'), 1) IN (SELECT id, 1 FROM lo) -- nextval against a subquery
SELECT count(*) FROM (SELECT nextval('ticket') % 2 FROM lk GROUP BY 1) s -- grouping by nextval
SELECT count(*) FROM (SELECT FROM lk GROUP BY b HAVING nextval('ticket') > 1) s -- nextval in HAVING
SELECT count(*), max(r) FROM (SELECT nextval('ticket') n, rank() OVER (ORDER BY nextval('ticket')) r FROM lk) s -- nextval as a window's key
WITH w AS (SELECT nextval('ticket') n FROM lk) SELECT count(*) FROM w a JOIN w b USING (n) -- a volatile CTE
SELECT id, (SELECT nextval('ticket')) FROM lk -- a volatile subquery runs once
SELECT id FROM lk WHERE EXISTS (SELECT nextval('ticket') FROM lo) -- EXISTS does not evaluate its select list
SELECT count(*) FROM lk, nextval('ticket') -- nextval in FROM
SELECT id, generate_series(1, 2), nextval('ticket') FROM lk ORDER BY id LIMIT 3 OFFSET 2 -- nextval beside a series
SELECT id, code::int FROM lk JOIN doc USING (id) -- a cast that only joined rows survive
SELECT id, (body -> 'n')::int FROM lk JOIN doc USING (id) WHERE lk.b -- a cast of jsonb that only joined rows survive
SELECT id, v FROM lk JOIN (SELECT id, code::int AS v FROM doc) d USING (id) -- a cast in a subquery that only joined rows survive
SELECT id FROM lk WHERE CASE WHEN id > 100 THEN 1 / (SELECT 0) = 1 ELSE true END -- a failing subquery in an untaken arm
SELECT id, CASE WHEN id > 100 THEN (SELECT code::int FROM doc WHERE id = 99) END FROM lk -- a failing local subquery in an untaken arm
SELECT id, CASE WHEN gcd(id, 1) > 100 THEN (SELECT id FROM lk) END FROM lk -- a subquery of many rows in an untaken arm
SELECT gcd(id, 1) FROM (SELECT id, 1 / (id - 1) FROM lk) s -- an unused failing column
SELECT id FROM lk WHERE false AND gcd(id, 1) / 0 = 1 -- behind false
SELECT id, current_role = current_user, current_catalog IS NULL, localtime(0) IS NULL, current_timestamp(2) IS NULL, session_user IS NULL FROM lk -- value functions
SELECT id, overlay(t PLACING 'x' FROM 1), position('a' IN t), trim(BOTH 'a' FROM t), t IS NORMALIZED, collation for (t), ts AT TIME ZONE 'UTC' FROM lk -- functions with syntax
SELECT id, t SIMILAR TO 'a%', (d, d) OVERLAPS (ts, ts), id BETWEEN SYMMETRIC 5 AND 2, b IS UNKNOWN, b IS NOT FALSE FROM lk -- predicates with syntax
SELECT id, - id, @ i8::numeric, ~ id, |/ id FROM lk -- prefix operators
SELECT id, CASE id WHEN 1 THEN CASE t WHEN 'abc' THEN arr::text[] END WHEN 2.0 THEN '{}' END FROM lk -- nested CASE
SELECT id, CASE 'a' WHEN t THEN 1 END, nullif(id, 2.0), nullif(t::varchar, 'abc'), nullif(i2, id), nullif(arr, '{1}') FROM lk -- NULLIF of two types
SELECT id, pg_typeof(nullif(t::varchar(5), 'a'))::text, least(t, 'B' COLLATE "C"), upper(t COLLATE "C") < 'b' FROM lk -- collations of arguments
SELECT id, collation for (initcap(t COLLATE "C")), collation for (CASE WHEN b THEN t COLLATE "POSIX" END) FROM lk -- collations of results
SELECT lk FROM lk -- a whole row
SELECT id, lo.tableoid IS NULL FROM lk JOIN lo USING (id) -- a system column
SELECT to_json(x) FROM (SELECT id, t FROM lk) x -- a whole row of a subquery
SELECT id FROM lk JOIN seen USING (id) -- a view
SELECT count(*) FROM lk, lo TABLESAMPLE SYSTEM (100) -- TABLESAMPLE
SELECT id FROM lk JOIN lo USING (id) FOR SHARE OF lo -- FOR SHARE
SELECT id, id::text::int, id::bool, b::int, id::oid, id::money, id::bit(4), i2::text::jsonb FROM lk -- casts of many kinds
SELECT id, body::text::json, body::json, c::text, c::varchar, code::bpchar, flags::varbit, flags::int FROM lk JOIN doc USING (id) -- casts of local columns
SELECT id, lag(i2) IGNORE NULLS OVER (ORDER BY id), first_value(t) RESPECT NULLS OVER (ORDER BY id) FROM lk -- IGNORE NULLS
SELECT id, lead(i2) RESPECT NULLS OVER (ORDER BY id) FROM lk -- RESPECT NULLS
SELECT id, JSON_OBJECT('a': id), t IS JSON FROM lk -- SQL/JSON constructors
SELECT id, JSON_VALUE(body, '$.n') FROM lk JOIN doc USING (id) -- SQL/JSON queries
SELECT id, a FROM lk, JSON_TABLE('[1]', '$[*]' COLUMNS (a int PATH '$')) j -- JSON_TABLE
SELECT id, system_user IS NULL, tz AT LOCAL, 1_000, 0x10 FROM lk -- newer syntax
SELECT id, c::varchar, c::varchar(2), b::varchar, b::char(4), t::name::varchar, i8::regclass IS NULL FROM lk JOIN doc USING (id) WHERE id = 1 -- casts by another type's function
SELECT id, (SELECT sum(lk.id ORDER BY lo.id) FROM lo), (SELECT avg(lk.id ORDER BY lo.id) FROM lo) FROM lk -- an aggregate that only its ORDER BY keeps inside
SELECT avg(q), stddev(p), sum(q) FROM lk JOIN legacy USING (id) -- averages of domains
SELECT id, t = 'abc' COLLATE "C", t COLLATE "C" || t, (t COLLATE "POSIX")::varchar < 'b' FROM lk -- collations
SELECT max(t COLLATE "C"), min(initcap(t) COLLATE "C"), max(ARRAY[t] COLLATE "C") FROM lk -- aggregates with collations
SELECT a.t || b.t FROM (SELECT id, t COLLATE "C" t FROM lk) a JOIN (SELECT id, t COLLATE "POSIX" t FROM lo) b USING (id) -- conflicting collations unneeded
SELECT a.t < b.t FROM (SELECT id, t COLLATE "C" t FROM lk) a JOIN (SELECT id, t COLLATE "POSIX" t FROM lo) b USING (id) -- conflicting collations needed
SELECT x < 'b' FROM (SELECT a.t || b.t x FROM (SELECT id, t COLLATE "C" t FROM lk) a JOIN (SELECT id, t COLLATE "POSIX" t FROM lo) b USING (id)) s -- no collation from subquery
SELECT id, CASE WHEN b THEN t COLLATE "C" ELSE t END, coalesce(t COLLATE "C", initcap(t)), ARRAY[t COLLATE "C", t], ROW(t COLLATE "C", t COLLATE "POSIX") FROM lk -- collations in constructs
SELECT id, (t COLLATE "C", t COLLATE "POSIX") < ('b', 'c'), t COLLATE "C" IN (SELECT t FROM lo), t < ANY (SELECT t COLLATE "C" FROM lo) FROM lk -- collations in comparisons
SELECT id, 'a' IS NULL, NULL IS NULL, 'a' IS DISTINCT FROM NULL, ROW('a', NULL), num_nulls('a', NULL) FROM lk -- unknowns
SELECT count('a'), count(NULL), max('a'), json_agg('a'::text) FROM lk -- unknown in aggregates
SELECT id, lag(id, 1, NULL) OVER (ORDER BY id), count('x') OVER () FROM lk -- unknown in windows
SELECT id, ns[1], ns || 1, id = ANY (ns), array_length(ns, 1), unnest(ns) FROM lk JOIN legacy USING (id) -- domain over array
SELECT id, '(1,2)'::pair IS NULL, '1'::qty + id, '{1}'::numbers, '{1}'::qty[], NULL::qty, NULL::pair, NULL::numbers FROM lk -- domain literals
SELECT id, NULL::required FROM lk -- NULL to domain
SELECT id, CASE WHEN id < 0 THEN NULL::required END FROM lk -- untaken NULL to domain
SELECT id FROM lk WHERE id < 0 AND 0::qty = id -- constant to domain
SELECT v FROM lk, (VALUES (NULL::qty), (1::qty)) x(v) WHERE id = 1 -- values of domains
SELECT q FROM legacy UNION ALL SELECT id FROM lk -- domain and base union
SELECT r FROM legacy RIGHT JOIN lk USING (id) UNION ALL SELECT r FROM legacy -- NULL domain in union
SELECT arr FROM lk UNION SELECT ARRAY[1.5] -- array union cast
SELECT ROW(id, t) FROM lk UNION SELECT ROW(id, t) FROM lo -- record union
SELECT id::money FROM lk UNION SELECT 1::money -- money union
SELECT id::oid FROM lk UNION SELECT id::int8 FROM lo -- oid union
SELECT count(DISTINCT r) FROM lk, LATERAL (SELECT nextval('ticket') r, lk.id) s -- an unused outer column keeps a volatile subquery running
SELECT count(*) FROM lk a JOIN lo o ON a.id >= o.id WHERE nextval('ticket') + a.id * 0 > 3 AND false IS NOT TRUE HAVING false -- volatile on one side
SELECT count(*) FROM (lk JOIN lo ON lk.id = lo.id AND nextval('ticket') > 0) CROSS JOIN doc -- volatile in an inner join
SELECT id, sum(nextval('ticket')) OVER (ORDER BY id), sum(nextval('ticket') + 1) OVER (ORDER BY id) FROM lk -- volatile in windows
SELECT id, nextval('ticket') n FROM lk ORDER BY n DESC LIMIT 2 -- sorted by volatile
SELECT DISTINCT nextval('ticket') % 2 FROM lk -- distinct volatile
SELECT id FROM lk ORDER BY id LIMIT nextval('ticket') -- volatile limit
SELECT nextval('ticket') FROM lk UNION ALL SELECT nextval('ticket') FROM lo LIMIT 3 -- volatile branches
SELECT x FROM (SELECT id, nextval('ticket') x FROM lk ORDER BY id DESC) s WHERE id < 4 -- filter above volatile
SELECT coalesce(id, nextval('ticket')), greatest(nextval('ticket'), 1), b OR nextval('ticket') > 0 FROM lk -- volatile conditionals
WITH w AS (SELECT nextval('ticket') n FROM lk) SELECT n FROM w LIMIT 2 -- lazy CTE
SELECT array_agg(id), string_agg(t, '') FROM (SELECT * FROM lk ORDER BY id DESC) s -- order from subquery
SELECT json_agg(id) FROM (SELECT id FROM lk ORDER BY id DESC) s -- json order from subquery
WITH w AS (SELECT id FROM lk ORDER BY id DESC) SELECT (SELECT array_agg(id) FROM w), (SELECT id FROM w LIMIT 1) -- order from CTE
SELECT starts_with(a.t, b.t) FROM (SELECT id, t COLLATE "C" t FROM lk) a JOIN (SELECT id, t COLLATE "POSIX" t FROM lo) b USING (id) -- conflicting collations in a function
SELECT coalesce(a.t, b.t) < 'b' FROM (SELECT id, t COLLATE "C" t FROM lk) a JOIN (SELECT id, t COLLATE "POSIX" t FROM lo) b USING (id) -- conflicting collations further down
