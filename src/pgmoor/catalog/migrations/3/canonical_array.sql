-- The array that canonical text stands for, even where array_nulls is off. The second argument only gives the type.
CREATE FUNCTION pgmoor.canonical_array(text, anyarray) RETURNS anyarray LANGUAGE plpgsql STABLE PARALLEL SAFE
SET array_nulls = on
AS $$ BEGIN RETURN $1; END $$;
GRANT EXECUTE ON FUNCTION pgmoor.canonical_array TO PUBLIC;
