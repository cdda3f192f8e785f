"""Describes a job's stages as a plan for EXPLAIN."""

from pgmoor.engine.jobs import ClusterJob, Operator, Stage


def described(job: ClusterJob, counted: Operator | None = None, received: int = 0) -> Operator:
    """`counted` has a child for each stage, with the rows that it gave."""
    rows = {each.name: each.actual_rows for each in counted.children} if counted else {}
    stages = {stage.name: stage for stage in job.stages}
    shown: set[str] = set()

    def describe(stage: Stage) -> Operator:
        if stage.name in shown:
            return Operator(stage.name.upper(), {"Shown": "elsewhere"}, ())
        shown.add(stage.name)
        sources = tuple(describe(stages[name]) for name in stage.sources)
        details = {"Tasks": str(len(stage.tasks)), **stage.details}
        return Operator(stage.name.upper(), details, sources, actual_rows=rows.get(stage.name))

    last = describe(job.stages[-1])
    details = {"Bytes to Gateway": str(received)} if counted else {}
    return Operator("RAY_CLUSTER", details, (last,), actual_rows=last.actual_rows)
