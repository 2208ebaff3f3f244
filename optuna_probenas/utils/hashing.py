"""Short content hashes. They are stored in runs and bundles, so their values must not change."""

import hashlib
import json
from collections.abc import Buffer
from typing import SupportsBytes

HASH_LENGTH = 16


def hash_bytes(content: Buffer | SupportsBytes) -> str:
    """Return the truncated SHA-256 of a byte string, or of an array's bytes in C order."""
    return hashlib.sha256(bytes(content)).hexdigest()[:HASH_LENGTH]


def hash_json(*values: object) -> str:
    """Return a hash of JSON-serializable values that does not depend on the order of keys."""
    return hash_bytes(json.dumps(values, sort_keys=True).encode())
