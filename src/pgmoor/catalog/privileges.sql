-- Default privileges, at installation or at a restore, may have given other roles more than SELECT on pgmoor's tables.
-- Row security stops no trigger, foreign key or overload of theirs, which pgmoor's role would then run.
-- Runs at every start, and writes only if there is something to take back.
DO $$
DECLARE
    held record;
    statement text;
BEGIN
    FOR held IN
        SELECT DISTINCT c.oid::regclass AS relation, privilege_type, grantee
        FROM pg_class c, LATERAL (
            SELECT relacl UNION ALL SELECT attacl FROM pg_attribute WHERE attrelid = c.oid) acls (acl), aclexplode(acl)
        WHERE relnamespace = 'pgmoor'::regnamespace AND grantee <> relowner AND privilege_type <> 'SELECT'
          AND pg_has_role(relowner, 'USAGE')
    LOOP
        EXECUTE format('REVOKE %s ON %s FROM %s CASCADE', held.privilege_type, held.relation,
                       CASE held.grantee WHEN 0 THEN 'PUBLIC' ELSE held.grantee::regrole::text END);
        FOR statement IN
            SELECT format('DROP TRIGGER %I ON %s', tgname, held.relation) FROM pg_trigger
            WHERE held.privilege_type = 'TRIGGER' AND tgrelid = held.relation AND NOT tgisinternal
            UNION ALL
            SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname) FROM pg_constraint
            WHERE held.privilege_type = 'REFERENCES' AND confrelid = held.relation AND conparentid = 0
        LOOP
            EXECUTE statement;
        END LOOP;
    END LOOP;

    FOR statement IN
        SELECT format('REVOKE CREATE ON SCHEMA %I FROM %s CASCADE', nspname,
                      CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
        FROM pg_namespace, aclexplode(nspacl)
        WHERE nspname IN ('pgmoor', 'pgmoor_hidden', 'pgmoor_retired') AND privilege_type = 'CREATE'
          AND grantee NOT IN (nspowner, 'pgmoor_owner'::regrole)
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;
