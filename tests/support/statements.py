"""Seeds for fuzzing: the statements in the manual, as words."""

import re

from hypothesis import strategies as st

from pgmoor.sql.statements import split
from support import ROOT

_PAGES = ("aliases", "attach", "aurora", "delta", "export", "files", "fuse", "iceberg", "storage", "storages")
_BLOCKS = [
    block for page in _PAGES for block in re.findall(r"```sql\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.S)
]
_MORE = """
MERGE INTO t USING sales ON true WHEN MATCHED THEN DELETE; DECLARE c CURSOR FOR TABLE sales; PREPARE p AS TABLE sales;
COPY (TABLE sales) TO STDOUT WITH (FORMAT csv, HEADER); CREATE TABLE c AS TABLE sales WITH DATA;
EXPLAIN (VERBOSE) EXECUTE p;
INSERT INTO t (a) OVERRIDING USER VALUE SELECT * FROM sales; WITH RECURSIVE a (b) AS (DELETE FROM sales) TABLE a;
TRUNCATE ONLY (sales), t; ALTER TABLE sales RENAME TO t; CREATE OR REPLACE PUBLIC ALIAS a FOR STORAGE cp AS USER 'r';
DROP ALL PUBLIC ALIASES FOR TABLE; DROP ALIAS IF EXISTS a; DROP FOREIGN TABLE IF EXISTS sales, t CASCADE
"""
OURS = [
    [block[token.start : token.end] for token in statement.tokens]
    for block in (*_BLOCKS, _MORE)
    for statement in split(block)
]
NAMES = {"sales", "sale", "t", "nations", "classpath"}
_ODD = [
    *(
        "(",
        ")",
        ",",
        ".",
        ";",
        "=",
        "=>",
        "'",
        '"',
        "`",
        "''",
        '""',
        "``",
        "$1",
        "$$",
        "-",
        "1e999",
        "9" * 5000,
        "'" + "9" * 5000 + "'",
    ),
    *(r"E'\0'", r"E'\ud800'", r"E'\777'", "'²'", "é", "'nan'", "'{'", "'['", "'s3://['", "'http://a:b/'", "x" * 300),
]
PIECES = st.lists(
    st.sampled_from(_ODD) | st.sampled_from(sorted({word for words in OURS for word in words})), max_size=2
)
