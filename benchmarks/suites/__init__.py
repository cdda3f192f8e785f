"""One module for each suite. Its docstring is its text in docs/performance.md, and its `run(bench)` yields Markdown."""
