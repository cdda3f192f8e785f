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
