"""The queries of PostgreSQL's regression suite, replayed over attached tables. See docs/compatibility.md."""
