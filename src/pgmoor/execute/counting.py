"""Feeds a result that the gateway serves into pgmoor.stat_statements."""

from pgmoor.backend.portals import RowSource
from pgmoor.catalog.statistics import Execution, StatementStatistics
from pgmoor.values.chunks import Rows


class CountedRows:
    def __init__(self, source: RowSource, statistics: StatementStatistics, call: Execution) -> None:
        self.source = source
        self.statistics = statistics
        self.call = call

    async def read(self) -> Rows | None:
        if (rows := await self.source.read()) is None:
            self.call.sent(0, 0)
            self.finish()
        else:
            self.call.sent(rows.count, len(rows.data))
        return rows

    def finish(self) -> None:
        self.statistics.end(self.call)

    def close(self) -> None:
        self.finish()
        self.source.close()
