"""One module for each suite. Its docstring describes it, and its `run(bench)` yields Markdown."""
