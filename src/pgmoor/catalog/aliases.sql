-- Aliases and system options. Only signed statements write them.

CREATE TABLE pgmoor.options (name text PRIMARY KEY, value boolean NOT NULL);
-- Every name that an alias has had, in the order of commit.
CREATE TABLE pgmoor.alias_names (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text NOT NULL UNIQUE);
ALTER TABLE pgmoor.alias_names ENABLE ROW LEVEL SECURITY;
ALTER TABLE pgmoor.options ENABLE ROW LEVEL SECURITY;
CREATE POLICY readable ON pgmoor.options FOR SELECT USING (true);

CREATE VIEW pgmoor.sys_options AS
SELECT 'exec.enable_aliases'::text AS name, coalesce(bool_and(value), true)::text AS val
FROM pgmoor.options WHERE name = 'exec.enable_aliases';
GRANT SELECT ON pgmoor.options, pgmoor.sys_options TO PUBLIC;

DO $$
DECLARE
    kind text;
BEGIN
    FOREACH kind IN ARRAY ARRAY['table', 'storage'] LOOP
        -- The owner is 0 for a public alias. A regrole is dumped by name, and never passes to a new role of that name.
        EXECUTE format($ddl$
            CREATE TABLE pgmoor.%1$s_aliases (
                alias text COLLATE "C", owner regrole, target text[] NOT NULL, in_storage boolean NOT NULL,
                PRIMARY KEY (alias, owner));
            ALTER TABLE pgmoor.%1$s_aliases ENABLE ROW LEVEL SECURITY;
            CREATE POLICY visible ON pgmoor.%1$s_aliases FOR SELECT
            USING (owner::oid IN (0, to_regrole(quote_ident(current_user))::oid)
                   OR pg_has_role('pgmoor_admin', 'MEMBER'));
            CREATE VIEW pgmoor.sys_%1$s_aliases WITH (security_invoker) AS
            SELECT alias, array_to_string(target, '.') AS name, rolname::text AS "user", owner::oid = 0 AS "isPublic"
            FROM pgmoor.%1$s_aliases LEFT JOIN pg_roles r ON r.oid = owner::oid
            WHERE (owner::oid = 0 OR r.oid IS NOT NULL) AND NOT EXISTS (SELECT FROM pgmoor.options WHERE NOT value);
            GRANT SELECT ON pgmoor.%1$s_aliases, pgmoor.sys_%1$s_aliases TO PUBLIC
        $ddl$, kind);
    END LOOP;
END $$;
