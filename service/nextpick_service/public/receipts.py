"""Receipts, with which a page reports that a row has been seen.

A receipt is the row's impression, signed. Any worker can therefore log it, and nothing is stored
for a row that nobody scrolls to.
"""

import secrets
from hashlib import sha256

from itsdangerous import BadData, URLSafeSerializer

from nextpick.data.events import DAY, now_micros
from nextpick.runtime.runtime import Runtime
from nextpick.storage.impressions import Impression

MAX_RECEIPT_DAYS = 1.0


class Receipts:
    """Writes and reads receipts.

    They are signed with the store's random identity, which all workers share and no page can read.
    """

    def __init__(self, runtime: Runtime) -> None:
        # A worker that has never reached the store writes receipts that nobody accepts.
        secret = runtime.store_identity or secrets.token_hex()
        self._serializer = URLSafeSerializer(
            secret, salt="receipt", signer_kwargs={"digest_method": sha256}
        )
        # Only the logged impression keeps a receipt from counting twice, so it must last longer.
        days = min(MAX_RECEIPT_DAYS, runtime.settings.impressions.retention_days / 2)
        self._max_age = days * DAY

    def write(self, impression: Impression | None) -> str:
        """Return a row's receipt. None stands for a row that is not to be logged."""
        return self._serializer.dumps(impression)

    def read(self, receipt: str) -> Impression | None:
        """Return the impression to log, or None if there is none or the receipt is bad or old."""
        try:
            fields = self._serializer.loads(receipt)
        except BadData:
            return None
        if fields is None:
            return None
        impression = Impression._make(fields)
        return impression if now_micros() - impression.time < self._max_age else None
