"""Feeds a result that the gateway serves into pgmoor.stat_statements."""

from pgmoor.catalog.statistics import Call, Statistics
from pgmoor.gateway.portals import RowSource
from pgmoor.values.chunks import Rows


class CountedRows:
    def __init__(self, source: RowSource, statistics: Statistics, call: Call) -> None:
        self.source = source
        self.statistics = statistics
        self.call = call
        call.sent(0, 0)

    async def read(self) -> Rows | None:
        if (rows := await self.source.read()) is None:
            self.statistics.end(self.call)
        else:
            self.call.sent(rows.count, len(rows.data))
        return rows

    def close(self) -> None:
        self.statistics.end(self.call)
        self.source.close()
