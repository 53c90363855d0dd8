"""The times of the calls in a DataFrame."""

import pandas as pd

from bayes_collab.errors import notify

_DATE = r"\d[-/. ]\w+[-/. ]\d"
_ZONE = r"(?<=:\d\d)(\.\d+)?\s*(Z|[+-]\d\d:?\d\d)$"


def local_times(log: pd.DataFrame) -> tuple[pd.Series, pd.Series | None]:
    """The local clock and its offset. Numbers, and text that is not ISO 8601, are not times."""
    for column in (log[name] for name in ("time", "date") if name in log):
        if pd.api.types.is_datetime64_any_dtype(column):
            if column.dt.tz is None:
                return column, None
            local, instant = column.dt.tz_localize(None), column.dt.tz_convert(None)
            return local, (local - instant).dt.total_seconds()
        cells = column.astype(str).astype(object)
        text = cells.where(cells.str.match(r"\d{4}-\d\d-\d\d", na=False), "")
        clock = text.str.replace(_ZONE, r"\1", regex=True)
        local = pd.to_datetime(clock, format="ISO8601", errors="coerce", utc=True)
        unread = cells[local.isna().to_numpy()]
        if len(unread := unread[unread.str.contains(_DATE, na=False).to_numpy(bool)]):
            notify(
                f"{len(unread):,} call(s) are left without a date, since {unread.iloc[0]!r} is not "
                "ISO 8601. Convert the column with pandas.to_datetime, or use read_log"
            )
        if local.notna().any():
            instant = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
            offset = (local - instant).dt.total_seconds().where(clock != text)
            return local.dt.tz_localize(None), offset
    return pd.Series(pd.NaT, log.index, "datetime64[us]"), None
