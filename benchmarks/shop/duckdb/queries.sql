-- Only the queries that DuckDB refuses or misreads. looker_symmetric_aggregate has no spelling: it needs 65 digits.
SELECT device.os AS os, count(*) AS count FROM lake.pageviews WHERE device.mobile = TRUE GROUP BY 1 ORDER BY 1 ASC -- metabase_json_unfolding
SELECT DATE_TRUNC('day', paid_at) AS __timestamp, method AS method, sum(amount) AS "SUM(amount)" FROM lake.payments WHERE paid_at >= TIMESTAMPTZ '2025-06-01' AND paid_at < TIMESTAMPTZ '2025-12-01' GROUP BY DATE_TRUNC('day', paid_at), method ORDER BY "SUM(amount)" DESC, 1, 2 LIMIT 10000 -- superset_timeseries
SELECT time_bucket(INTERVAL '6 hours', ts, TIMESTAMPTZ '2025-01-01 00:00Z') AS "time", count(*) FROM lake.pageviews GROUP BY 1 ORDER BY 1 -- grafana_date_bin
SELECT (strftime(DATE_TRUNC('month', p.paid_at AT TIME ZONE 'America/New_York'), '%Y-%m')) AS "payments.paid_month", COALESCE(SUM(p.amount), 0) AS "payments.total" FROM lake.payments AS p GROUP BY (DATE_TRUNC('month', p.paid_at AT TIME ZONE 'America/New_York')) ORDER BY 1 DESC FETCH NEXT 500 ROWS ONLY -- looker_month_in_zone
SELECT COUNT(*) AS "__count" FROM lake."pageviews" WHERE device.os = 'iOS' ORDER BY 1 -- django_json_key_equals
SELECT date_trunc('day', paid_at AT TIME ZONE 'Asia/Tokyo') AT TIME ZONE 'Asia/Tokyo' AS day, sum(amount) FROM lake.payments GROUP BY 1 ORDER BY 1 -- date_trunc_with_zone
SELECT year(placed_at) || '-Q' || quarter(placed_at) AS quarter, sum(qty * unit_price) AS revenue FROM lake.order_items GROUP BY 1 ORDER BY 1 -- to_char_quarter
WITH firsts AS (SELECT user_id, min(ts)::date AS first_day FROM lake.pageviews GROUP BY 1) SELECT date_trunc('month', f.first_day)::date AS cohort, (p.ts::date - f.first_day) // 30 AS period, count(DISTINCT p.user_id) AS users FROM lake.pageviews p JOIN firsts f USING (user_id) GROUP BY 1, 2 ORDER BY 1, 2 -- retention_by_days
SELECT event, count(*) FROM lake.pageviews WHERE device.os = 'iOS' AND device.browser = 'Safari' GROUP BY 1 ORDER BY 1 -- jsonb_contains_in_lake
SELECT utm['source'] AS source, count(*) AS views, count(DISTINCT user_id) AS users FROM lake.pageviews WHERE map_contains(utm, 'campaign') GROUP BY 1 ORDER BY 2 DESC, 1 -- map_has_key
SELECT payload->>'psp' AS psp, round(avg((payload->>'risk')::int), 2) AS risk FROM lake.payments GROUP BY 1 ORDER BY 1 -- json_in_a_text_column
SELECT u.props->>'source' AS source, sum(p.amount) AS revenue FROM users u JOIN orders o ON o.user_id = u.id JOIN lake.payments p ON p.order_id = o.id WHERE (u.props->>'newsletter') = 'true' AND 'vip' = ANY (u.tags) GROUP BY 1 ORDER BY 2 DESC, 1 -- local_jsonb_and_array_filters
SELECT pr.category, sum(line.qty) AS units FROM lake.pageviews p CROSS JOIN LATERAL unnest(p.cart) AS lines(line) JOIN products pr ON pr.id = line.product_id GROUP BY 1 ORDER BY 2 DESC, 1 -- explode_list_of_structs
SELECT regexp_extract(url, '^https://[^/]+/([a-z]+)/', 1) AS section, count(*) FROM lake.pageviews GROUP BY 1 ORDER BY 2 DESC, 1 -- regex_extract
SELECT least(duration_ms // 1500, 20) + 1 AS bucket, count(*) FROM lake.pageviews GROUP BY 1 ORDER BY 1 -- histogram
SELECT month, sum(n) AS n FROM (SELECT date_trunc('month', "at") AS month, count(DISTINCT user_id) AS n FROM events GROUP BY 1 UNION ALL SELECT date_trunc('month', ts), count(DISTINCT user_id) FROM lake.pageviews GROUP BY 1) both_sides GROUP BY 1 ORDER BY 1 -- partitioned_events_with_lake
SELECT tenant_id, json_object('revenue', sum(amount), 'payments', count(*)) AS kpis FROM lake.payments GROUP BY 1 ORDER BY 1 -- json_for_an_api
