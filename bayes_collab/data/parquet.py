"""The Parquet bytes that a history and a state hold."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from bayes_collab.errors import InputError, is_out_of_memory

_LARGEST_HELD = 2**22  # bytes


@contextmanager
def opened(content: pa.Buffer, coded: Sequence[str] | None = None) -> Iterator[pq.ParquetFile]:
    """Each page is checked as it is read. Any `coded` columns come as dictionaries."""
    try:
        metadata = pq.read_metadata(pa.BufferReader(content))
        yield pq.ParquetFile(
            pa.BufferReader(content),
            metadata=metadata,
            read_dictionary=[name for name in coded or () if name in metadata.schema.names],
            page_checksum_verification=True,
        )
    except (OSError, pa.ArrowInvalid) as error:
        if is_out_of_memory(error):
            raise
        raise InputError(
            f"the saved state is damaged ({error}). Restore it from a backup, or rebuild it from "
            "the exports in a new folder"
        ) from error


def spilled(content: pa.Buffer) -> pa.Buffer:
    """The same bytes, mapped from a nameless file if they are many.

    Erasing someone rewrites the whole history, which need not fit in memory.
    """
    if content.size <= _LARGEST_HELD or os.name != "posix":  # Windows cannot delete a mapped file
        return content
    with tempfile.TemporaryFile() as file:
        file.write(content)
        file.flush()
        with pa.memory_map(f"/dev/fd/{file.fileno()}") as mapped:
            return mapped.read_buffer()
