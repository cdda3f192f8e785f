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
