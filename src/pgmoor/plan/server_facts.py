"""Tells a translation how the server computes, where that differs between versions and builds."""

from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

from pgmoor.backend.caller import Caller
from pgmoor.offloading import offload
from pgmoor.plan.analysis import Analysis
from pgmoor.plan.planner import AnalysedQuery
from pgmoor.translate.rules.mathematics.arithmetic import Experiment, experiments_for


class ServerFacts:
    """Runs each experiment once in a session, when a query first needs it."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._results: dict[Experiment, frozenset[str]] = {}
        self._needed: WeakKeyDictionary[Analysis, frozenset[Experiment]] = WeakKeyDictionary()

    async def added_to(self, query: AnalysedQuery) -> AnalysedQuery:
        if (needed := self._needed.get(query.analysis)) is None:
            needed = await offload(query.analysis.characters, partial(experiments_for, query.analysis.query))
            self._needed[query.analysis] = needed
        for experiment in needed - self._results.keys():
            (row,) = await self._caller.fetch(experiment.sql)
            self._results[experiment] = experiment.facts(row)
        facts = frozenset().union(*(self._results[experiment] for experiment in needed))
        version = int(query.settings["server_version_num"]) // 10000
        return replace(query, environment=replace(query.environment, version=version, arithmetic=facts))
