"""pg_dump and the scripts that it writes turn row_security off."""

import pytest
from psycopg import errors


def test_aliases_and_their_namesakes_work_without_row_security(db, login, schema):
    db.execute("CREATE TABLE one AS SELECT 1 AS n; CREATE TABLE two AS SELECT 2 AS n")
    db.execute("GRANT SELECT ON one, two TO PUBLIC")
    db.execute("CREATE PUBLIC ALIAS uno FOR one; CREATE PUBLIC ALIAS two FOR one; CREATE ALIAS mine FOR one")
    reader = login("reader")
    reader.execute(f"SET search_path = {schema}; SET row_security = off")
    assert reader.execute("SELECT * FROM uno, two").fetchall() == [(1, 2)]
    with pytest.raises(errors.UndefinedTable):
        reader.execute("TABLE mine")
    assert sorted(reader.execute("SELECT alias FROM pgmoor.usable_table_aliases")) == [("two",), ("uno",)]
    db.execute(f"GRANT pg_write_all_data TO {schema}_reader")
    with pytest.raises(errors.ObjectNotInPrerequisiteState):
        reader.execute("DELETE FROM pgmoor.usable_table_aliases")
