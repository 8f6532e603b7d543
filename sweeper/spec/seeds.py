"""Seeds that depend on what they are for, never on when they were asked for."""

import hashlib
import json


def derive_seed(*purpose: int | str) -> int:
    digest = hashlib.sha256(json.dumps(purpose).encode()).digest()
    return int.from_bytes(digest[:4]) >> 1
