-- Storages: named roots. Runs after schema.sql, in the same way. Only approved operations write them.

CREATE TABLE pgmoor.storages (
    name text COLLATE "C" PRIMARY KEY,
    id bigint NOT NULL UNIQUE,  -- of its row in pgmoor.secrets, and so never used twice; negative if built in
    location text,  -- NULL for cp, which is wherever pgmoor is installed
    ambient boolean NOT NULL,
    storage_params text NOT NULL  -- masked
);
INSERT INTO pgmoor.storages VALUES ('cp', -1, NULL, false, ''), ('dfs', -2, '/', false, '');

-- A storage's rights are those on a sequence that stands for it: USAGE to read, SELECT WITH GRANT OPTION to manage.
-- So PostgreSQL ties them to roles and dumps them, and they do not depend on the reader's snapshot.
CREATE SEQUENCE pgmoor_hidden."storage_-1";
CREATE SEQUENCE pgmoor_hidden."storage_-2";
CALL pgmoor.revoke_all('pgmoor_hidden."storage_-1"');
CALL pgmoor.revoke_all('pgmoor_hidden."storage_-2"');
GRANT USAGE ON SEQUENCE pgmoor_hidden."storage_-1" TO PUBLIC;

CREATE FUNCTION pgmoor.has_storage_right(id bigint, privilege text) RETURNS boolean LANGUAGE plpgsql STABLE STRICT
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    marker regclass := to_regclass(format('pgmoor_hidden.%I', 'storage_' || $1));
BEGIN
    -- This takes a lock for a moment, which makes an open transaction notice a REVOKE or a DROP.
    IF pg_relation_size(marker) IS NULL THEN
        RETURN false;
    END IF;
    RETURN pgmoor.is_admin() OR has_sequence_privilege(marker, $2) IS TRUE;
END $$;

CREATE FUNCTION pgmoor.storage_id(name text) RETURNS bigint LANGUAGE plpgsql STABLE STRICT SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$ BEGIN RETURN (SELECT s.id FROM pgmoor.storages s WHERE s.name = $1 COLLATE "C"); END $$;

-- The condition of the view over a storage's file.
CREATE FUNCTION pgmoor.require_storage(id bigint, name text) RETURNS boolean LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF pgmoor.has_storage_right($1, 'USAGE') THEN
        RETURN true;
    ELSIF to_regclass(format('pgmoor_hidden.%I', 'storage_' || $1)) IS NULL THEN
        RAISE undefined_table USING
            MESSAGE = format('storage "%s" has been dropped', $2),
            HINT = 'A view over its files must be created again.';
    END IF;
    RAISE insufficient_privilege USING
        MESSAGE = format('permission denied for storage %s', $2),
        HINT = format('Its creator or an administrator can run GRANT USAGE ON STORAGE %I TO %I.', $2, current_user);
END $$;

ALTER TABLE pgmoor.storages ENABLE ROW LEVEL SECURITY;
CREATE POLICY usable ON pgmoor.storages FOR SELECT USING (pgmoor.has_storage_right(id, 'USAGE'));
GRANT SELECT ON pgmoor.storages TO PUBLIC;
GRANT EXECUTE ON FUNCTION pgmoor.has_storage_right, pgmoor.storage_id, pgmoor.require_storage TO PUBLIC;
