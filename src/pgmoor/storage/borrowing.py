"""This client's keys are lent for a while, and may differ from one folder to the next."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from pgmoor.storage import failures
from pgmoor.storage.locations import Lender, Location


class BorrowingClient:
    """It has the methods of obstore's clients that take an object's key first."""

    def __init__(self, location: Location, lender: Lender, connect: Callable[[Location], Any]) -> None:
        self._bucket = replace(location, url=f"{location.scheme}://{location.bucket}/", lender=None)
        self._lender = lender
        self._connect = lru_cache(maxsize=8)(connect)

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call, method)

    def _call(self, method: str, key: str, *arguments: object, **keywords: object) -> Any:
        lent = self._lender.lend(self._bucket, key)
        try:
            return getattr(self._connect(lent), method)(key, *arguments, **keywords)
        except Exception as error:  # keys may be revoked, or end without notice
            if not failures.is_refusal(error):
                raise
            fresh = self._lender.lend(self._bucket, key, lent)
            if fresh == lent:
                raise
        return getattr(self._connect(fresh), method)(key, *arguments, **keywords)
