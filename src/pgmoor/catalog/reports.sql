-- What users can ask about attached tables. Runs after schema.sql, in the same way.

CREATE VIEW pgmoor.attached_tables WITH (security_barrier) AS
SELECT l.schema AS table_schema, l.name AS table_name, s.format, s.location,
       nullif(s.shown_options, '') AS connection,
       CASE WHEN s.column_ids IS NOT NULL THEN ARRAY(
           SELECT attname::text FROM pg_attribute
           WHERE attrelid = l.relation AND attnum > 0 AND NOT attisdropped ORDER BY attnum)
       END AS column_list,
       s.attacher AS attached_by, l.relation::regclass
FROM pgmoor.links l JOIN pgmoor.sources s ON s.id = l.source
WHERE NOT l.retired AND NOT l.hidden AND (pgmoor.is_admin() OR has_any_column_privilege(l.relation, 'SELECT'));

CREATE FUNCTION pgmoor.readable_links() RETURNS SETOF pgmoor.links LANGUAGE sql STABLE ROWS 10
SET search_path = pg_catalog, pg_temp
AS $$
    SELECT * FROM pgmoor.links
    WHERE NOT retired AND NOT hidden
      AND has_table_privilege(relation, 'SELECT') AND has_schema_privilege(schema, 'USAGE')
$$;

-- The condition of a past version's view. Having no column, it is evaluated before the scan.
CREATE FUNCTION pgmoor.require_reader(source bigint) RETURNS boolean LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pgmoor.readable_links() l WHERE l.source = $1) THEN
        RAISE insufficient_privilege USING
            MESSAGE = concat('permission denied for the history of table ',
                             (SELECT name FROM pgmoor.links l WHERE l.source = $1 AND NOT retired)),
            HINT = 'It needs SELECT on the whole table.';
    END IF;
    RETURN true;
END $$;

-- The scan endpoint gives one row for `WHERE request = ...`. Only the objects below may ask.
CREATE FOREIGN TABLE pgmoor.answers (request text, source bigint, answer jsonb)
SERVER pgmoor OPTIONS (use_remote_estimate 'false');
CALL pgmoor.revoke_all('pgmoor.answers');

-- OFFSET 0 keeps the source a parameter, so nothing is asked about a table that the reader may not read.
CREATE VIEW pgmoor.histories AS
SELECT l.relation, a.answer AS versions
FROM pgmoor.readable_links() l,
     LATERAL (SELECT answer FROM pgmoor.answers WHERE request = 'history' AND source = l.source OFFSET 0) a;

-- It resolves the caller's names, so it cannot fix search_path.
CREATE FUNCTION pgmoor.fuse_source(database text, "table" text) RETURNS regclass LANGUAGE plpgsql STABLE STRICT
AS $$
DECLARE
    qualified pg_catalog.text := pg_catalog.format('%I.%I', $1, $2);
    found_as pg_catalog.regclass;
    link record;
BEGIN
    IF $1 OPERATOR(pg_catalog.=) ANY (ARRAY['default', pg_catalog.current_database()::pg_catalog.text])
        AND pg_catalog.to_regnamespace(pg_catalog.quote_ident($1)) IS NULL
    THEN
        qualified := pg_catalog.quote_ident($2);
    END IF;
    found_as := qualified::pg_catalog.regclass;
    SELECT * INTO link FROM pgmoor.link(found_as);
    IF FOUND THEN
        PERFORM pgmoor.require_reader(link.source);
        PERFORM FROM pgmoor.attached_tables
        WHERE relation OPERATOR(pg_catalog.=) found_as AND format OPERATOR(pg_catalog.=) 'fuse';
    END IF;
    IF NOT FOUND THEN
        RAISE wrong_object_type USING
            MESSAGE = pg_catalog.format('"%s" is not an attached Fuse table', $2),
            HINT = 'pgmoor.attached_tables lists the attached tables and their formats.';
    END IF;
    RETURN found_as;
END $$;

CREATE FUNCTION pgmoor.fuse_snapshot(database text, "table" text)
RETURNS TABLE (
    snapshot_id text, snapshot_location text, format_version bigint, previous_snapshot_id text, segment_count bigint,
    block_count bigint, row_count bigint, bytes_uncompressed bigint, bytes_compressed bigint, index_size bigint,
    "timestamp" timestamptz)
LANGUAGE plpgsql STABLE STRICT ROWS 100
AS $$
DECLARE
    wanted pg_catalog.oid := pgmoor.fuse_source($1, $2);
BEGIN
    RETURN QUERY
    SELECT v.id, v.snapshot_location, v.format_version, v.parent, v.segment_count, v.block_count, v.row_count,
           v.bytes_uncompressed, v.bytes_compressed, v.index_size, v.timestamp
    FROM pg_catalog.jsonb_to_recordset(
        (SELECT versions FROM pgmoor.histories WHERE relation OPERATOR(pg_catalog.=) wanted)
    ) AS v (
        id pg_catalog.text, snapshot_location pg_catalog.text, format_version bigint, parent pg_catalog.text,
        segment_count bigint, block_count bigint, row_count bigint, bytes_uncompressed bigint, bytes_compressed bigint,
        index_size bigint, "timestamp" timestamp with time zone);
END $$;

-- The source of a table that the caller may read whole.
CREATE FUNCTION pgmoor.readable_source("table" regclass) RETURNS bigint LANGUAGE plpgsql STABLE STRICT
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    found_source bigint := (SELECT source FROM pgmoor.link($1));
BEGIN
    IF found_source IS NULL THEN
        RAISE wrong_object_type USING
            MESSAGE = format('%s is not an attached table', $1),
            HINT = 'pgmoor.attached_tables lists the attached tables.';
    END IF;
    PERFORM pgmoor.require_reader(found_source);
    RETURN found_source;
END $$;

CREATE VIEW pgmoor.inventories AS
SELECT l.source, r.request, a.answer
FROM pgmoor.readable_links() l, (VALUES ('snapshots'), ('files')) r (request),
     LATERAL (SELECT answer FROM pgmoor.answers WHERE request = r.request AND source = l.source OFFSET 0) a;

CREATE FUNCTION pgmoor.snapshots("table" regclass)
RETURNS TABLE (snapshot_id text, parent_id text, "timestamp" timestamptz, is_current boolean, details jsonb)
LANGUAGE plpgsql STABLE STRICT ROWS 100 SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    wanted bigint := pgmoor.readable_source($1);
BEGIN
    RETURN QUERY SELECT * FROM jsonb_to_recordset(
        (SELECT answer FROM pgmoor.inventories WHERE source = wanted AND request = 'snapshots')
    ) AS v (id text, parent text, "timestamp" timestamptz, current boolean, details jsonb);
END $$;

CREATE FUNCTION pgmoor.files("table" regclass)
RETURNS TABLE (path text, size bigint, row_count bigint, deleted_rows bigint, constants jsonb)
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    wanted bigint := pgmoor.readable_source($1);
BEGIN
    RETURN QUERY SELECT * FROM jsonb_to_recordset(
        (SELECT answer FROM pgmoor.inventories WHERE source = wanted AND request = 'files')
    ) AS v (path text, size bigint, rows bigint, deleted bigint, constants jsonb);
END $$;

CREATE FUNCTION pgmoor.cache_size() RETURNS bigint LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$ SELECT answer::bigint FROM pgmoor.answers WHERE request = 'cache size' $$;

CREATE FUNCTION pgmoor.clear_cache() RETURNS bigint LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$ SELECT answer::bigint FROM pgmoor.answers WHERE request = 'clear cache' $$;

REVOKE ALL ON FUNCTION pgmoor.cache_size, pgmoor.clear_cache FROM PUBLIC;
GRANT EXECUTE ON FUNCTION pgmoor.cache_size, pgmoor.clear_cache TO pgmoor_admin;
GRANT EXECUTE ON FUNCTION pgmoor.readable_links, pgmoor.require_reader, pgmoor.fuse_source, pgmoor.fuse_snapshot
TO PUBLIC;
GRANT EXECUTE ON FUNCTION pgmoor.readable_source, pgmoor.snapshots, pgmoor.files TO PUBLIC;
GRANT SELECT ON pgmoor.attached_tables, pgmoor.inventories, pgmoor.histories TO PUBLIC;
