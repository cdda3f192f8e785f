"""PostgreSQL's own regression suite, through the gateway and around it. See docs/compatibility.md."""
