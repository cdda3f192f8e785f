-- Aliases and system options. Only approved operations write them.

CREATE TABLE pgmoor.options (name text PRIMARY KEY, value boolean NOT NULL);
-- A superset of the aliases' names, in the order of commit.
CREATE TABLE pgmoor.alias_names (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text COLLATE "C" NOT NULL UNIQUE,
    announced xid8 NOT NULL DEFAULT pg_current_xact_id()  -- later than every transaction that may be storing it
);
ALTER TABLE pgmoor.alias_names ENABLE ROW LEVEL SECURITY;
ALTER TABLE pgmoor.options ENABLE ROW LEVEL SECURITY;
CREATE POLICY readable ON pgmoor.options FOR SELECT USING (true);

CREATE VIEW pgmoor.sys_options AS
SELECT 'exec.enable_aliases'::text AS name, coalesce(bool_and(value), true)::text AS val
FROM pgmoor.options WHERE name = 'exec.enable_aliases';
GRANT SELECT ON pgmoor.options, pgmoor.sys_options TO PUBLIC;

-- A regrole follows a rename, is dumped by name, and never passes to a new role of that name. But a dropped role is
-- dumped as its OID, which another cluster may have given to anyone. So a row also keeps its owner's name, and a stamp
-- that a restore makes stale. One of the two must match.
CREATE FUNCTION pgmoor.role_stamp(role oid) RETURNS text LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
AS $$ SELECT concat_ws(' ', system_identifier, 'pgmoor'::regnamespace::oid, $1) FROM pg_control_system() $$;
GRANT EXECUTE ON FUNCTION pgmoor.role_stamp TO PUBLIC;

DO $$
DECLARE
    kind text;
BEGIN
    FOREACH kind IN ARRAY ARRAY['table', 'storage'] LOOP
        -- The owner is 0 for a public alias. With the stamp in the key, a restore cannot make two rows collide.
        EXECUTE format($ddl$
            CREATE TABLE pgmoor.%1$s_aliases (
                alias text COLLATE "C", owner regrole, owner_name name, stamp text,
                target text[] NOT NULL, in_storage boolean NOT NULL,
                PRIMARY KEY (alias, owner, stamp));
            ALTER TABLE pgmoor.%1$s_aliases ENABLE ROW LEVEL SECURITY;
            CREATE POLICY visible ON pgmoor.%1$s_aliases FOR SELECT
            USING (owner::oid IN (0, to_regrole(quote_ident(current_user))::oid)
                   OR pg_has_role('pgmoor_admin', 'MEMBER'));
            CREATE VIEW pgmoor.sys_%1$s_aliases WITH (security_invoker) AS
            SELECT alias, array_to_string(target, '.') AS name, rolname::text AS "user", owner::oid = 0 AS "isPublic"
            FROM pgmoor.%1$s_aliases LEFT JOIN pg_roles r ON r.oid = owner::oid
            WHERE (owner::oid = 0 OR rolname = owner_name OR stamp = pgmoor.role_stamp(r.oid))
              AND NOT EXISTS (SELECT FROM pgmoor.options WHERE NOT value);
            GRANT SELECT ON pgmoor.%1$s_aliases, pgmoor.sys_%1$s_aliases TO PUBLIC
        $ddl$, kind);
    END LOOP;

    -- A database's own schema of this name is left alone. The gateway then stands in for the views.
    IF to_regnamespace('sys') IS NULL THEN
        CREATE SCHEMA sys;
        CREATE VIEW sys.table_aliases WITH (security_invoker) AS TABLE pgmoor.sys_table_aliases;
        CREATE VIEW sys.storage_aliases WITH (security_invoker) AS TABLE pgmoor.sys_storage_aliases;
        CREATE VIEW sys.options WITH (security_invoker) AS TABLE pgmoor.sys_options;
        GRANT USAGE ON SCHEMA sys TO PUBLIC;
        GRANT SELECT ON ALL TABLES IN SCHEMA sys TO PUBLIC;
    END IF;
END $$;

-- The aliases that apply to the reader. Reading the tables themselves is an error under row_security = off, which would
-- fail every statement that mentions an alias's name. The join keeps anyone from writing through these views.
DO $$
DECLARE
    kind text;
BEGIN
    FOREACH kind IN ARRAY ARRAY['table', 'storage'] LOOP
        EXECUTE format($ddl$
            CREATE VIEW pgmoor.usable_%1$s_aliases WITH (security_barrier) AS
            SELECT alias, owner, target, in_storage
            FROM pgmoor.%1$s_aliases LEFT JOIN pgmoor.options disabled ON NOT disabled.value
            WHERE disabled.value IS NULL AND owner::oid IN (0, to_regrole(quote_ident(current_user))::oid);
            GRANT SELECT ON pgmoor.usable_%1$s_aliases TO PUBLIC
        $ddl$, kind);
    END LOOP;
END $$;
