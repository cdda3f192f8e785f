-- The operations that pgmoor performs for a caller who lacks the rights. These functions hold no data, so this script
-- runs after every installation and migration, in the same way as schema.sql.
--
-- A request is a JSON array of objects, each with an "operation" and its arguments. No argument is SQL text, and no
-- operation reaches an object that is not pgmoor's. Only pgmoor.perform has the installer's rights.

-- Any other type of a user's, such as a domain, could bring code along.
CREATE OR REPLACE FUNCTION pgmoor.harmless_type(type oid, typmod integer) RETURNS text LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF (type < 16384 OR (SELECT typtype = 'e' FROM pg_type WHERE oid = type)) IS NOT TRUE THEN
        RAISE feature_not_supported USING MESSAGE = 'a column of an attached table must have a built-in type or an enum';
    END IF;
    RETURN format_type(type, typmod);
END $$;

CREATE OR REPLACE FUNCTION pgmoor.collate_clause(oid) RETURNS text LANGUAGE sql STABLE
SET search_path = pg_catalog, pg_temp
AS $$ SELECT CASE WHEN $1 NOT IN (0, 100) THEN 'COLLATE ' || $1::regcollation END $$;

CREATE OR REPLACE FUNCTION pgmoor.column_definition(arguments jsonb) RETURNS text LANGUAGE sql STABLE
SET search_path = pg_catalog, pg_temp
AS $$
    SELECT format('%I %s OPTIONS (column_name %L) %s',
                  name, pgmoor.harmless_type(type, typmod), option, pgmoor.collate_clause("collation"))
    FROM jsonb_to_record($1) AS c (name name, type oid, typmod integer, "collation" oid, option text)
$$;

CREATE OR REPLACE PROCEDURE pgmoor.change_link(operation text, arguments jsonb) LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    given record;
    link text;
    alter_link text;
    behaviour text;
BEGIN
    SELECT * INTO given FROM jsonb_to_record(arguments) AS a (
        schema name, "table" name, source bigint, columns jsonb, name name, new_name name, type oid, typmod integer,
        "collation" oid, option text, comment text, role name, cascade boolean);
    link := format('%I.%I', given.schema, given.table);
    alter_link := 'ALTER FOREIGN TABLE ' || link;
    behaviour := CASE WHEN given.cascade THEN 'CASCADE' ELSE 'RESTRICT' END;

    -- A caller's snapshot may be older than a table in pgmoor's own schemas. A missing table is the DDL's to report.
    IF operation <> 'create' AND given.schema NOT IN ('pgmoor_hidden', 'pgmoor_retired')
        AND to_regclass(link) IS NOT NULL AND NOT EXISTS (SELECT FROM pgmoor.link(to_regclass(link)))
    THEN
        RAISE wrong_object_type USING
            MESSAGE = format('%s is not an attached table', link),
            HINT = 'pgmoor.attached_tables lists the attached tables.';
    END IF;

    CASE operation
    WHEN 'create' THEN
        EXECUTE format(
            'CREATE FOREIGN TABLE %s (%s) SERVER pgmoor OPTIONS (schema_name ''pgmoor'', table_name %L)', link,
            (SELECT string_agg(pgmoor.column_definition(value), ', ' ORDER BY ordinality)
             FROM jsonb_array_elements(given.columns) WITH ORDINALITY),
            given.source);
        -- An owner could point it at any source, so no user may own it.
        EXECUTE format('%s OWNER TO pgmoor_owner', alter_link);
    WHEN 'lock' THEN  -- LOCK TABLE refuses a foreign table
        EXECUTE format('%s OWNER TO pgmoor_owner', alter_link);
    WHEN 'grant' THEN
        EXECUTE format('GRANT SELECT ON %s TO %I WITH GRANT OPTION', link, given.role);
    WHEN 'rename' THEN
        EXECUTE format('%s RENAME TO %I', alter_link, given.new_name);
    WHEN 'set schema' THEN
        EXECUTE format('%s SET SCHEMA %I', alter_link, given.new_name);
    WHEN 'set source' THEN
        EXECUTE format('%s OPTIONS (SET table_name %L)', alter_link, given.source);
    WHEN 'comment' THEN
        EXECUTE format('COMMENT ON FOREIGN TABLE %s IS %L', link, given.comment);
    WHEN 'drop' THEN
        IF given.schema = 'pgmoor_hidden' THEN
            EXECUTE format(
                'DROP VIEW IF EXISTS pgmoor_hidden.%I %s', regexp_replace(given.table, '_rows$', ''), behaviour);
        END IF;
        EXECUTE format('DROP FOREIGN TABLE IF EXISTS %s %s', link, behaviour);
    WHEN 'add column' THEN
        EXECUTE format('%s ADD COLUMN %s', alter_link, pgmoor.column_definition(arguments));
    WHEN 'drop column' THEN
        EXECUTE format('%s DROP COLUMN %I %s', alter_link, given.name, behaviour);
    WHEN 'rename column' THEN
        EXECUTE format('%s RENAME COLUMN %I TO %I', alter_link, given.name, given.new_name);
    WHEN 'set column type' THEN
        EXECUTE format('%s ALTER COLUMN %I TYPE %s %s', alter_link, given.name,
                       pgmoor.harmless_type(given.type, given.typmod), pgmoor.collate_clause(given.collation));
    WHEN 'set column option' THEN
        EXECUTE format('%s ALTER COLUMN %I OPTIONS (SET column_name %L)', alter_link, given.name, given.option);
    WHEN 'comment on column' THEN
        EXECUTE format('COMMENT ON COLUMN %s.%I IS %L', link, given.name, given.comment);
    END CASE;
END $$;

CREATE OR REPLACE PROCEDURE pgmoor.change_storage(operation text, arguments jsonb) LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    given record;
    marker text;
BEGIN
    SELECT * INTO given
    FROM jsonb_to_record(arguments) AS a (id bigint, name text, location text, ambient boolean, shown text, role name);
    marker := format('pgmoor_hidden.%I', 'storage_' || given.id);
    CASE operation
    WHEN 'create' THEN
        INSERT INTO pgmoor.storages VALUES (given.name, given.id, given.location, given.ambient, given.shown)
        ON CONFLICT DO NOTHING;
        IF FOUND THEN
            EXECUTE format('CREATE SEQUENCE %s', marker);
            CALL pgmoor.revoke_all(marker::regclass);
            EXECUTE format('GRANT USAGE ON SEQUENCE %s TO %I', marker, given.role);
            EXECUTE format('GRANT SELECT ON SEQUENCE %s TO %I WITH GRANT OPTION', marker, given.role);
        END IF;
    WHEN 'drop' THEN
        DELETE FROM pgmoor.storages WHERE id = given.id;
        EXECUTE format('DROP SEQUENCE %s', marker);
    WHEN 'grant' THEN
        EXECUTE format('GRANT USAGE ON SEQUENCE %s TO %I', marker, given.role);
    WHEN 'revoke' THEN
        EXECUTE format('REVOKE USAGE ON SEQUENCE %s FROM %I', marker, given.role);
    END CASE;
END $$;

CREATE OR REPLACE PROCEDURE pgmoor.change_connection(operation text, arguments jsonb) LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    given record;
BEGIN
    SELECT * INTO given FROM jsonb_to_record(arguments) AS a (
        secret bigint, name text, storage_type text, shown text, role oid, is_admin boolean);
    CASE operation
    WHEN 'create' THEN
        INSERT INTO pgmoor.connections VALUES (given.name, given.storage_type, given.shown, given.role, given.secret)
        ON CONFLICT DO NOTHING;
    WHEN 'replace' THEN  -- which is dropping, so it is for those who may use the connection
        INSERT INTO pgmoor.connections AS c
        VALUES (given.name, given.storage_type, given.shown, given.role, given.secret)
        ON CONFLICT (name) DO UPDATE
        SET storage_type = excluded.storage_type, storage_params = excluded.storage_params, secret = excluded.secret
        WHERE given.is_admin OR pg_has_role(given.role, c.owner::oid, 'USAGE');
    WHEN 'drop' THEN
        DELETE FROM pgmoor.connections WHERE secret = given.secret;
    END CASE;
END $$;

CREATE OR REPLACE PROCEDURE pgmoor.change_alias(operation text, arguments jsonb) LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    given record;
    aliases regclass;
    statement text;
BEGIN
    SELECT * INTO given FROM jsonb_to_record(arguments) AS a (
        kind text, name text, owner oid, target text[], in_storage boolean, enabled boolean);
    aliases := CASE given.kind
        WHEN 'table' THEN 'pgmoor.table_aliases' WHEN 'storage' THEN 'pgmoor.storage_aliases' END;
    CASE operation
    WHEN 'create', 'replace' THEN
        statement := format(
            'INSERT INTO %s VALUES ($1, $2, (SELECT rolname FROM pg_roles WHERE oid = $2), pgmoor.role_stamp($2),'
            ' $3, $4)', aliases);
        IF operation = 'replace' THEN
            statement := statement || ' ON CONFLICT (alias, owner, stamp) DO UPDATE SET target = $3, in_storage = $4';
        END IF;
        EXECUTE statement USING given.name, given.owner, given.target, given.in_storage;
    WHEN 'drop' THEN
        EXECUTE format('DELETE FROM %s WHERE owner::oid = $1 AND alias = $2', aliases) USING given.owner, given.name;
    WHEN 'drop all' THEN
        EXECUTE format('DELETE FROM %s WHERE owner::oid = $1', aliases) USING given.owner;
    WHEN 'enable' THEN
        INSERT INTO pgmoor.options VALUES ('exec.enable_aliases', given.enabled)
        ON CONFLICT (name) DO UPDATE SET value = excluded.value;
    END CASE;
END $$;

-- With the rights of its caller: pgmoor's own connections, or pgmoor.perform.
CREATE OR REPLACE PROCEDURE pgmoor.apply(request jsonb) LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    step jsonb;
BEGIN
    FOR step IN SELECT jsonb_array_elements(request) LOOP
        CASE step ->> 'object'
            WHEN 'link' THEN CALL pgmoor.change_link(step ->> 'operation', step);
            WHEN 'storage' THEN CALL pgmoor.change_storage(step ->> 'operation', step);
            WHEN 'connection' THEN CALL pgmoor.change_connection(step ->> 'operation', step);
            WHEN 'alias' THEN CALL pgmoor.change_alias(step ->> 'operation', step);
        END CASE;
    END LOOP;
END $$;

-- Applies a request in the caller's transaction, if a gateway has approved it for that transaction.
-- The approval may be newer than the caller's snapshot, but a unique index sees every committed row.
CREATE OR REPLACE FUNCTION pgmoor.perform(request text) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    BEGIN
        INSERT INTO pgmoor.approvals VALUES (sha256(convert_to(pgmoor.transaction_stamp() || ' ' || request, 'UTF8')));
        RAISE insufficient_privilege USING
            MESSAGE = 'pgmoor did not approve this request for this transaction',
            HINT = 'Use ATTACH TABLE and DROP TABLE through pgmoor.';
    EXCEPTION WHEN unique_violation THEN
    END;
    CALL pgmoor.apply(request::jsonb);
END $$;

GRANT EXECUTE ON FUNCTION pgmoor.perform TO PUBLIC;
