-- What keeps trees and keys out of the server's log. Like operations.sql, it runs after each installation and migration.

-- Sets log_min_messages for the caller's transaction, given a gateway's proof for that level and that transaction.
-- It writes nothing, so it works on a standby. Without the right to that setting, it leaves the log as it is.
CREATE OR REPLACE FUNCTION pgmoor.set_log_level(level text, proof text) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    key text;
BEGIN
    SELECT option_value INTO key FROM pg_user_mappings, pg_options_to_table(umoptions)
    WHERE srvname = 'pgmoor' AND umuser = 0 AND option_name = 'password';
    -- Comparing hashes of the two keeps the time that it takes from telling anything.
    IF (sha256(convert_to(proof, 'UTF8')) = sha256(convert_to(encode(sha256(convert_to(
        pgmoor.transaction_stamp() || ' ' || level || ' ' || key, 'UTF8')), 'hex'), 'UTF8'))) IS NOT TRUE
    THEN
        RAISE insufficient_privilege USING
            MESSAGE = 'only pgmoor may call this function',
            HINT = 'A superuser can SET log_min_messages.';
    END IF;
    IF level <> current_setting('log_min_messages')
        AND (level <> 'fatal' OR has_parameter_privilege('log_min_messages', 'SET'))
    THEN
        PERFORM set_config('log_min_messages', level, true);
    END IF;
END $$;

-- PostgreSQL checks a literal of the type pgmoor.analysed[] whenever it analyses the statement that has it. So a
-- prepared statement tells that it was renewed, with no tree printed. A client gets INFO whatever its settings.
CREATE OR REPLACE FUNCTION pgmoor.tell_analysed() RETURNS boolean LANGUAGE plpgsql
AS $$
BEGIN
    RAISE INFO USING ERRCODE = 'PM001', MESSAGE = 'pgmoor''s statement was analysed';
    RETURN true;
END $$;

DO $$ BEGIN
    IF to_regtype('pgmoor.analysed') IS NULL THEN
        CREATE DOMAIN pgmoor.analysed AS boolean CHECK (pgmoor.tell_analysed());
    END IF;
END $$;

-- The array that a setting holds. The second argument only gives the type. It is called immutable so that the planner
-- makes a constant of it, which suits only a statement that is planned for each run.
CREATE OR REPLACE FUNCTION pgmoor.planned_array(setting text, anyarray) RETURNS anyarray
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE
AS $$ BEGIN RETURN pg_catalog.current_setting($1); END $$;

GRANT EXECUTE ON FUNCTION pgmoor.set_log_level, pgmoor.tell_analysed, pgmoor.planned_array TO PUBLIC;
