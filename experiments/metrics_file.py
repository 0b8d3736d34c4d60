"""Parses `metrics.jsonl`, which a crash may have damaged or an editor may have reformatted."""

import json
from codecs import BOM_UTF8
from typing import Any


def parse_update_number(line: bytes) -> int | None:
    """Return the `updates` of one line, or None if the line is not a complete record."""
    try:
        record: Any = json.loads(line)
    except ValueError:
        return None
    updates = record.get("updates") if isinstance(record, dict) else None
    return updates if isinstance(updates, int) else None


def split_records(content: bytes, max_updates: float = float("inf")) -> tuple[bytes, bytes]:
    """Return the records up to update `max_updates`, and all the other lines that are not blank."""
    kept, discarded = bytearray(), bytearray()
    for line in filter(bytes.strip, content.removeprefix(BOM_UTF8).splitlines()):
        updates = parse_update_number(line)
        target = kept if updates is not None and updates <= max_updates else discarded
        target += line + b"\n"
    return bytes(kept), bytes(discarded)
