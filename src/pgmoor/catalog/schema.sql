-- pgmoor's objects. Runs in one transaction, as the administrator, with search_path = pg_catalog.

CREATE EXTENSION IF NOT EXISTS postgres_fdw SCHEMA pgmoor;
GRANT USAGE ON SCHEMA pgmoor TO PUBLIC;

-- Old shapes of attached tables that views still depend on.
CREATE SCHEMA pgmoor_retired;

-- Past versions of attached tables, which statements with AT read, and the files of storages.
CREATE SCHEMA pgmoor_hidden;
GRANT USAGE ON SCHEMA pgmoor_hidden TO PUBLIC;
GRANT CREATE ON SCHEMA pgmoor_hidden TO pgmoor_owner;

-- Port 0 connects nowhere; a running pgmoor sets its own.
CREATE SERVER pgmoor FOREIGN DATA WRAPPER postgres_fdw OPTIONS (
    host '127.0.0.1', port '0', dbname 'pgmoor', sslmode 'disable', gssencmode 'disable', connect_timeout '10',
    application_name 'pgmoor %p %c', use_remote_estimate 'true', fetch_size '50000', fdw_tuple_cost '0.01',
    updatable 'false', truncatable 'false'
);
GRANT USAGE ON FOREIGN SERVER pgmoor TO pgmoor_owner;

-- The password is made here, so that no client sends it and no log of statements has it.
DO $$ BEGIN
    EXECUTE format(
        'CREATE USER MAPPING FOR PUBLIC SERVER pgmoor OPTIONS (user ''pgmoor'', password %L)',
        encode(uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()), 'hex'));
END $$;

CREATE TABLE pgmoor.installation (version integer NOT NULL);

-- The requests that pgmoor.perform may apply just now, each as a hash of itself and of its caller's transaction.
CREATE UNLOGGED TABLE pgmoor.approvals (digest bytea PRIMARY KEY, given timestamptz NOT NULL DEFAULT now());

-- Only a row's lineage changes. Each row is committed before its foreign table, which transaction attach_xid makes.
CREATE TABLE pgmoor.sources (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    format text NOT NULL,
    location text NOT NULL,
    options bytea NOT NULL,
    ambient boolean NOT NULL,  -- whether it may use the server's own identity and files
    shown_options text NOT NULL,
    column_ids text[],
    declared text,  -- JSON: the names, types and collations that a user gave those columns
    attacher name NOT NULL,
    attacher_oid oid NOT NULL,
    base bigint,  -- with version: the source of which this is a past state
    version text,
    storage bigint,  -- for a storage's file: the id in pgmoor.storages
    fence text,
    attach_xid bigint NOT NULL,
    lineage text  -- JSON: which of the table's columns each column id stands for
);

-- A named connection is made in its owner's transaction, where statements may be logged, so its values come apart.
CREATE TABLE pgmoor.secrets (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    options bytea NOT NULL,
    create_xid bigint NOT NULL
);
CREATE TABLE pgmoor.connections (
    name text COLLATE "C" PRIMARY KEY,
    storage_type text NOT NULL,
    storage_params text NOT NULL,  -- masked
    owner regrole NOT NULL,  -- follows a rename and a restore, and never passes to a new role of the same name
    secret bigint NOT NULL
);

CREATE TABLE pgmoor.features (feature_type text NOT NULL, oid oid NOT NULL, name text NOT NULL, description text);

-- With no policy, this also shuts out pg_read_all_data, pg_write_all_data and default privileges.
ALTER TABLE pgmoor.installation ENABLE ROW LEVEL SECURITY;
ALTER TABLE pgmoor.approvals ENABLE ROW LEVEL SECURITY;
ALTER TABLE pgmoor.sources ENABLE ROW LEVEL SECURITY;
ALTER TABLE pgmoor.secrets ENABLE ROW LEVEL SECURITY;
ALTER TABLE pgmoor.connections ENABLE ROW LEVEL SECURITY;

CREATE POLICY usable ON pgmoor.connections FOR SELECT
USING (pg_has_role('pgmoor_admin', 'MEMBER') OR pg_has_role(owner::oid, 'USAGE'));
GRANT SELECT ON pgmoor.connections TO PUBLIC;

CREATE VIEW pgmoor.links AS
SELECT c.oid AS relation, n.nspname AS schema, c.relname AS name, substr(option, 12)::bigint AS source,
       n.nspname = 'pgmoor_retired' AS retired, n.nspname = 'pgmoor_hidden' AS hidden
FROM pg_foreign_table t
JOIN pg_foreign_server s ON s.oid = t.ftserver AND s.srvname = 'pgmoor'
JOIN pg_class c ON c.oid = t.ftrelid
JOIN pg_namespace n ON n.oid = c.relnamespace
JOIN unnest(t.ftoptions) AS option ON option ~ '^table_name=[0-9]{1,18}$';
GRANT SELECT ON pgmoor.links TO PUBLIC;

-- The next functions run on users' connections. Each fixes search_path, so that a user cannot swap an operator.

CREATE FUNCTION pgmoor.is_admin() RETURNS boolean LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
AS $$ SELECT pg_has_role('pgmoor_admin', 'MEMBER') $$;

CREATE FUNCTION pgmoor.may_attach() RETURNS boolean LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
AS $$ SELECT pg_has_role('pgmoor_attacher', 'MEMBER') OR pgmoor.is_admin() $$;

CREATE FUNCTION pgmoor.link(regclass) RETURNS SETOF pgmoor.links LANGUAGE sql STABLE
SET search_path = pg_catalog, pg_temp
AS $$ SELECT * FROM pgmoor.links WHERE relation = $1 $$;

-- A new role with an old attacher's name or OID lacks the grant option.
CREATE FUNCTION pgmoor.is_attacher(relation regclass, attacher name, attacher_oid oid) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
AS $$
    SELECT EXISTS (
        SELECT FROM pg_roles r
        WHERE (r.rolname = $2 OR r.oid = $3) AND pg_has_role(r.oid, 'USAGE')
          AND has_table_privilege(r.oid, $1, 'SELECT WITH GRANT OPTION'))
$$;

CREATE FUNCTION pgmoor.transaction_stamp() RETURNS text LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
AS $$ SELECT pg_backend_pid() || ' ' || extract(epoch FROM transaction_timestamp()) $$;

CREATE FUNCTION pgmoor.fail(sqlstate text, message text) RETURNS void LANGUAGE plpgsql
AS $$ BEGIN RAISE USING ERRCODE = $1, MESSAGE = $2; END $$;

-- PL/pgSQL parses a whole script before it runs the first statement. A caught error is not logged.
CREATE FUNCTION pgmoor.is_well_formed(script text) RETURNS boolean LANGUAGE plpgsql
SET client_min_messages = error
AS $$
BEGIN
    EXECUTE pg_catalog.concat('SELECT pgmoor.fail(''PM000'', ''parsed''); ', script);
EXCEPTION
    WHEN SQLSTATE 'PM000' THEN RETURN true;
    WHEN OTHERS THEN RETURN false;
END $$;

CREATE PROCEDURE pgmoor.revoke_all(relation regclass) LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    role text;
BEGIN
    FOR role IN
        SELECT DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
        FROM pg_class, aclexplode(relacl) WHERE oid = relation AND grantee <> relowner
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s', relation, role);
    END LOOP;
END $$;

CREATE FUNCTION pgmoor.canonical_text(anyelement) RETURNS text LANGUAGE sql STABLE STRICT PARALLEL SAFE
SET datestyle = 'ISO' SET intervalstyle = 'postgres' SET extra_float_digits = 3 SET timezone = 'UTC'
SET bytea_output = 'hex'
AS $$ SELECT pg_catalog.format('%s', $1) $$;

-- The array that canonical text stands for, even where array_nulls is off. The second argument only gives the type.
CREATE FUNCTION pgmoor.canonical_array(text, anyarray) RETURNS anyarray LANGUAGE plpgsql STABLE PARALLEL SAFE
SET array_nulls = on
AS $$ BEGIN RETURN $1; END $$;

-- Packs one chunk of a fetch, in the calling statement's snapshot, and frees the memory: see engine/inputs.py. Both ways
-- of packing are formats for `source`. It has no SET clause, which would apply to the caller's policies and functions.
CREATE FUNCTION pgmoor.pack(source text, quick text, grouped text, low tid, high tid) RETURNS SETOF record
LANGUAGE plpgsql STABLE PARALLEL SAFE COST 1000000 ROWS 1
AS $$
DECLARE
    chunk pg_catalog.record;
BEGIN
    EXECUTE pg_catalog.format(quick, source) INTO chunk USING low, high;
    IF chunk.usable THEN
        RETURN NEXT chunk;
    END IF;
    IF NOT chunk.complete THEN
        RETURN QUERY EXECUTE pg_catalog.format(grouped, source) USING low, high, chunk.usable;
    END IF;
END $$;

-- Locks all of a table's partitions for reading, unless that means waiting. A caught error is not logged.
CREATE FUNCTION pgmoor.lock_partitions(parent oid) RETURNS boolean LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET lock_timeout = 5
AS $$
BEGIN
    PERFORM count(*) FROM pg_partition_tree(parent);
    RETURN true;
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END $$;

-- DuckDB's rows for a partial plan or a look-up, in chunks. Only the backend that has claimed a token gets its chunks.
-- With two to a fetch, postgres_fdw has a small fragment after one, and scans it again from memory.
CREATE FOREIGN TABLE pgmoor.fragments (token text, estimate bigint, separator text, chunk text)
SERVER pgmoor OPTIONS (fetch_size '2');
GRANT SELECT ON pgmoor.fragments TO PUBLIC;

-- NULL means that the scan endpoint cannot be reached. Catching that spares the caller's transaction.
CREATE FUNCTION pgmoor.claim_fragment(text) RETURNS boolean LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    PERFORM FROM pgmoor.fragments WHERE token = $1;
    RETURN true;
EXCEPTION
    WHEN connection_exception THEN RETURN NULL;
    WHEN OTHERS THEN RETURN false;
END $$;
GRANT EXECUTE ON FUNCTION pgmoor.claim_fragment TO PUBLIC;

-- Before PostgreSQL 16, to_regprocedure raises an error for an argument type that it lacks.
CREATE FUNCTION pgmoor.feature_oid(feature_type text, name text) RETURNS oid LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    RETURN CASE feature_type
        WHEN 'function' THEN to_regprocedure(name)::oid
        WHEN 'operator' THEN to_regoperator(name)::oid
        WHEN 'type' THEN to_regtype(name)::oid
    END;
EXCEPTION WHEN undefined_object THEN
    RETURN NULL;
END $$;

CREATE FUNCTION pgmoor.available_features()
RETURNS TABLE (feature_type text, oid oid, name text, description text) LANGUAGE sql STABLE
SET search_path = pg_catalog, pg_temp
AS $$ SELECT * FROM pgmoor.features ORDER BY 1, 3 $$;
GRANT SELECT ON pgmoor.features TO PUBLIC;

-- Default privileges may have withheld this.
GRANT EXECUTE ON FUNCTION
    pgmoor.is_admin, pgmoor.link, pgmoor.is_attacher, pgmoor.transaction_stamp, pgmoor.fail,
    pgmoor.pack, pgmoor.lock_partitions,
    pgmoor.may_attach, pgmoor.is_well_formed, pgmoor.canonical_text, pgmoor.canonical_array, pgmoor.available_features
TO PUBLIC;
