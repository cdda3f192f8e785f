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

CREATE FUNCTION pgmoor.lock_partitions(parent oid) RETURNS boolean LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET lock_timeout = 5
AS $$
BEGIN
    PERFORM count(*) FROM pg_partition_tree(parent);
    RETURN true;
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END $$;

GRANT EXECUTE ON FUNCTION pgmoor.pack, pgmoor.lock_partitions TO PUBLIC;
