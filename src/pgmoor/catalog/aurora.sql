-- Aurora's functions, and the statistics of statements. Runs after reports.sql, in the same way.

CREATE FUNCTION pgmoor.aurora_analytics_available_features()
RETURNS TABLE (feature_type text, oid oid, description text) LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
AS $$ SELECT f.feature_type, f.oid, f.description FROM pgmoor.available_features() f $$;

CREATE VIEW pgmoor.stat_statements WITH (security_barrier) AS
SELECT s.*
FROM jsonb_to_recordset((SELECT answer FROM pgmoor.answers WHERE request = 'statements')) AS s (
    role regrole, query text, level text, blockers text[], calls bigint, total_time float8, max_time float8,
    rows bigint, result_bytes bigint, cached_bytes bigint, remote_bytes bigint)
WHERE pgmoor.is_admin() OR pg_has_role(s.role::oid, 'USAGE');

CREATE VIEW pgmoor.live_queries WITH (security_barrier) AS
SELECT q.*
FROM jsonb_to_recordset((SELECT answer FROM pgmoor.answers WHERE request = 'live queries')) AS q (
    pid integer, role regrole, query text, level text, elapsed interval, worker_memory bigint)
WHERE pgmoor.is_admin() OR pg_has_role(q.role::oid, 'USAGE');

CREATE FUNCTION pgmoor.stat_statements_reset() RETURNS bigint LANGUAGE sql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$ SELECT answer::bigint FROM pgmoor.answers WHERE request = 'reset statements' $$;

REVOKE ALL ON FUNCTION pgmoor.stat_statements_reset FROM PUBLIC;
GRANT EXECUTE ON FUNCTION pgmoor.stat_statements_reset TO pgmoor_admin;
GRANT EXECUTE ON FUNCTION pgmoor.aurora_analytics_available_features TO PUBLIC;
GRANT SELECT ON pgmoor.stat_statements, pgmoor.live_queries TO PUBLIC;
