"""Limits on input, set well above real use. Input past one is refused before it is parsed."""

MIB = 1024 * 1024

MAX_DOCUMENT_BYTES = 512 * MIB
"""A file or archive member that must be parsed whole, such as a JSON array."""
MAX_LINE_CHARACTERS = 64 * MIB
"""One row of a CSV or JSON Lines file. The number of rows has no limit."""
MAX_YAML_BYTES = 2 * MIB
MAX_YAML_NODES = 200_000
"""Counted with aliases expanded."""
MAX_YAML_DEPTH = 64
MAX_JSON_DEPTH = 200
"""Fixed by the JSON parser."""
MAX_REPLY_BYTES = 64 * MIB
"""The body of one HTTP reply, after decompression."""
MAX_GATED_CONVERSATION = 64 * MIB
"""In characters. Past this, or either of the next two, the gate denies."""
MAX_GATED_CALL = 1_000_000
MAX_GATED_ITEMS = 10_000
