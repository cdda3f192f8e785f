"""Puts the bodies of SQL functions in the place of their calls, as PostgreSQL's planner does.

The planner prints no tree of a body. So each body joins the query's guard as a CTE that nothing reads, and PostgreSQL
analyses it with the query: as the caller, under the caller's search_path, and again whenever something in it changes.
"""
