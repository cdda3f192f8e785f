"""The tree reader declines what it does not know, and what the catalog's snapshot does not show."""

import json

import psycopg
import pytest
from support.trees import analyse

from pgmoor.query import algebra as ir
from pgmoor.query.blockers import Declined
from pgmoor.query.build import build
from pgmoor.query.fields import NEWEST_POSTGRES, NODES, untested_version
from pgmoor.query.objects import Objects

SQL = """
SELECT rank() OVER (ORDER BY name), count(*), nullif(lower(name), 'a')
FROM pet JOIN (VALUES (1)) v(id) USING (id) WHERE kind = 'cat' AND id IN (SELECT 1) GROUP BY name"""


@pytest.fixture
def pets(pg):
    with pg.transaction():
        pg.execute("CREATE TYPE animal AS ENUM ('cat'); CREATE TABLE pet (id int, name text, kind animal)")
        yield pg
        raise psycopg.Rollback


def scanned(connection, sql):
    tree, found, source = analyse(connection, sql)
    (scan,) = (node for node in build(tree, Objects(found), source).rel.walk() if isinstance(node, ir.Scan))
    return scan.table


def test_a_new_field_declines_in_whichever_node(pets):
    tree, found, source = analyse(pets, SQL)
    assert build(tree, Objects(found), source)
    nodes = list(tree["rtable"][0]["subquery"]["rtable"][0]["subquery"].walk())
    assert len({node.kind for node in nodes}) > 15
    for node in (node for node in nodes if node.kind != "ALIAS"):
        node["novelty"] = False
        with pytest.raises(Declined, match=f"{node.kind} with an unknown novelty"):
            build(tree, Objects(found), source)
        del node["novelty"]


def test_a_new_value_declines(pets):
    tree, found, source = analyse(pets, SQL)
    nodes = tree["rtable"][0]["subquery"]["rtable"][0]["subquery"].walk()
    places = [(node, name) for node in nodes for name in node.keys() & NODES[node.kind].only.keys()]
    assert {"frameOptions", "jointype", "rtekind"} <= {name for _, name in places}
    for node, name in places:
        old, node[name] = node[name], str(1 << 18)
        with pytest.raises(Declined):
            build(tree, Objects(found), source)
        node[name] = old


@pytest.mark.parametrize("kind", ["types", "routines", "collations", "tables"])
def test_an_object_that_the_lookup_lacks_declines(pets, kind):
    tree, found, source = analyse(pets, SQL)
    with pytest.raises(Declined, match="during the transaction"):
        build(tree, Objects(json.dumps(json.loads(found) | {kind: []})), source)


@pytest.mark.parametrize("change", ["ALTER TYPE animal ADD VALUE 'dog'", "ALTER TABLE pet ADD dog animal"])
def test_a_label_or_column_that_the_lookup_lacks_declines(pg, change):
    pg.execute("CREATE TYPE animal AS ENUM ('cat'); CREATE TABLE pet (kind animal)")
    try:
        _, earlier, _ = analyse(pg, "SELECT kind FROM pet")
        pg.execute(change)
        tree, _, source = analyse(pg, "SELECT 'dog'::animal FROM pet" if "TYPE" in change else "SELECT dog FROM pet")
        with pytest.raises(Declined, match="during the transaction"):
            build(tree, Objects(earlier), source)
    finally:
        pg.execute("DROP TABLE pet; DROP TYPE animal")


def test_only_later_versions_are_untested(pg):
    assert untested_version(pg.info.server_version) is None
    assert untested_version(NEWEST_POSTGRES * 10000 + 99) is None
    assert f"PostgreSQL {NEWEST_POSTGRES + 1}" in untested_version((NEWEST_POSTGRES + 1) * 10000).description


def test_a_table_whose_rows_an_extension_keeps_is_not_read_as_a_heap(pets):
    pets.execute("INSERT INTO pet (id) VALUES (1)")
    table = scanned(pets, "SELECT id FROM pet")
    assert (table.plain, table.pages) == (True, 1)
    # What Citus records when it distributes a table.
    pets.execute("""INSERT INTO pg_depend SELECT 'pg_class'::regclass, 'pet'::regclass, 0, tableoid, oid, 0, 'n'
                    FROM pg_extension WHERE extname = 'plpgsql'""")
    table = scanned(pets, "SELECT id FROM pet")
    assert (table.plain, table.pages) == (False, 0)


def test_a_not_null_that_is_not_valid_promises_nothing(pets, cluster):
    if cluster.major < 18:
        pytest.skip("it came with PostgreSQL 18")
    pets.execute("ALTER TABLE pet ALTER id SET NOT NULL, ADD NOT NULL name NOT VALID")
    table = scanned(pets, "SELECT id FROM pet")
    assert [column.name for column in table.attributes.values() if column.not_null] == ["id"]
