"""Reading the Parquet bytes that a history and a state hold."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from bayes_collab.errors import InputError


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
        raise InputError(
            f"the saved state is damaged ({error}). Restore it from a backup, or rebuild it from "
            "the exports in a new folder"
        ) from error
