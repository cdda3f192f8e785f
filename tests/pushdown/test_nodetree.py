"""A tree that PostgreSQL printed, with its tokens changed, is read or declined."""

import re
from contextlib import suppress

import psycopg
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.fuzzing import fuzz, mutations

from pgmoor.query import nodetree
from pgmoor.query.blockers import Declined

PIECES = st.lists(st.sampled_from([*"{}()[]\\", "<>", ":a", ":", "i", "-1", "9" * 5000, "(" * 5000, "²"]), max_size=3)


@pytest.fixture(scope="module")
def words(plain_url):
    details = []
    with psycopg.connect(plain_url, options="-c debug_print_rewritten=on -c client_min_messages=log") as connection:
        connection.add_notice_handler(lambda notice: details.append(notice.message_detail))
        connection.execute("""SELECT 'é', 1.5 AS "a (b}", count(*) FROM generate_series(1, 2) GROUP BY 1""")
    assert nodetree.parse(details[-1]).kind == "QUERY"
    return re.findall(r"(?:\\.|[^\s(){}\\])+|\S", details[-1], re.DOTALL)


@fuzz(300)
@given(data=st.data())
def test_changed_trees(words, data):
    with suppress(Declined):
        tree = nodetree.parse(" ".join(data.draw(mutations(words, PIECES))))
        assert all(node.kind for node in tree.walk())


@pytest.mark.parametrize("text", ["({A :a " * 100_000, "(" + " " * nodetree.MAX_TREE_BYTES], ids=["deep", "long"])
def test_limits(text):
    with pytest.raises(Declined):
        nodetree.parse(text)
