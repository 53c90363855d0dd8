"""Version 1 of a posterior's file, in which each array is flat and its attributes describe it."""

import json
import zlib

import h5netcdf
import numpy as np

from bayes_collab.models.sites import Arrays


def contents(file: h5netcdf.File) -> tuple[Arrays, int]:
    """The arrays by name, and their checksum."""
    arrays, checksum = {}, 0
    for variable in file.variables.values():
        name, shape = (json.loads(variable.attrs[key]) for key in ("name", "shape"))
        values = variable[...].astype(variable.attrs.get("dtype", variable.dtype))  # as for flags
        arrays[name] = values[: int(np.prod(shape))].reshape(shape)  # an empty one has a filler
    for name, values in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name!a} {values.shape} {values.dtype}".encode(), checksum)
        checksum = zlib.crc32(values.ravel().data, checksum)
    return arrays, checksum
