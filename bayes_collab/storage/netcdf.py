"""Named arrays in a netCDF file that ArviZ opens, with a checksum of every variable in it."""

import io
import json
import re
import zlib
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from typing import BinaryIO

import h5netcdf
import numpy as np
import xarray as xr
from xarray.backends import H5NetCDFStore

from bayes_collab.errors import InputError
from bayes_collab.models.sites import Arrays
from bayes_collab.storage.migrations import posterior_1

FORMAT, VERSION = "bayes-collab posterior", 2
_REST = "constant_data/bayes_collab"  # ArviZ 0.23 would warn of an unknown group at the top
_MARK = "bayes_collab_array"  # on each variable that is read back: its number, name and type
_ENCODING = {"zlib": True, "complevel": 1, "shuffle": True, "_FillValue": None}


def write(
    arrays: Arrays, groups: Mapping[str, xr.Dataset], attrs: Mapping[str, str | int]
) -> memoryview:
    """An array is stored once: as a variable of ArviZ's `groups` if one has its name and values."""
    datasets = {name: group.copy().assign_attrs(attrs) for name, group in groups.items()}
    rest = {}
    for number, (name, values) in enumerate(arrays.items()):
        variable = _twin(datasets, name.rpartition("/")[2], values)
        if variable is None:
            dims = [f"{name}_dim_{axis}" for axis in range(values.ndim)]
            variable = rest[name] = xr.Variable(dims, values)
        variable.attrs[_MARK] = json.dumps([number, name, values.dtype.name])
    datasets[_REST] = xr.Dataset(rest)
    buffer = io.BytesIO()
    # Given a buffer, the `to_netcdf` of older xarray would write netCDF 3 instead.
    with h5netcdf.File(buffer, "w") as file:
        for group, dataset in datasets.items():
            _dump(dataset, H5NetCDFStore(file, group, "w"))
        file.attrs.update(attrs, format=FORMAT, format_version=VERSION)
        file.attrs.update(written_by=version("bayes-collab"), checksum=_contents(file)[1])
    return buffer.getbuffer()


def read(source: BinaryIO) -> Arrays:
    """The `arrays` that were written. Raises InputError for any other file, or a damaged one."""
    damaged = InputError("this is damaged, or is not a file that Posterior.save wrote")
    try:
        with h5netcdf.File(source, "r") as file:
            if file.attrs.get("format") != FORMAT:
                raise InputError(
                    "this was not written by Posterior.save. ArviZ reads what to_arviz() exported"
                )
            if (found := file.attrs["format_version"]) > VERSION:
                raise InputError(
                    f"its format is version {found}, and this release reads up to {VERSION}. "
                    "Upgrade bayes-collab"
                )
            arrays, checksum = (posterior_1.contents if found == 1 else _contents)(file)
            is_whole = checksum == file.attrs["checksum"]
    except InputError:
        raise
    except Exception as error:  # HDF5 reports damage as any of a dozen kinds of error
        raise damaged from error
    if not is_whole:
        raise damaged
    return arrays


def _twin(datasets: Mapping[str, xr.Dataset], name: str, values: np.ndarray) -> xr.Variable | None:
    named = (x.variables[name] for x in datasets.values() if name in x.data_vars)
    free = (variable for variable in named if _MARK not in variable.attrs)
    return next((x for x in free if np.array_equal(x.to_numpy(), values)), None)


def _dump(dataset: xr.Dataset, store: H5NetCDFStore) -> None:
    variables = {}
    for name, variable in dataset.variables.items():
        # As characters, text can be compressed.
        encoding = _ENCODING | ({"dtype": "S1"} if variable.dtype.kind in "OU" else {})
        dims = [_escaped(dim) for dim in variable.dims]
        variables[_escaped(name)] = xr.Variable(dims, variable.to_numpy(), variable.attrs, encoding)
    store.store(variables, dataset.attrs)


def _escaped(name: object) -> str:
    """A site's name may be any text, but a variable's may not."""
    return re.sub(r"[%/\0]|^\.$", lambda found: f"%{ord(found[0]):02X}", str(name)) or "%"


def _contents(file: h5netcdf.File) -> tuple[Arrays, int]:
    marked, checksum = {}, 0
    for variable in _variables(file):
        values, mark = np.asarray(variable[...]), variable.attrs.get(_MARK)
        checksum = zlib.crc32(f"{mark} {values.shape} {values.dtype}".encode(), checksum)
        checksum = zlib.crc32(values.tobytes(), checksum)
        if mark is not None:
            number, name, dtype = json.loads(mark)
            marked[number] = name, values.astype(dtype, copy=False)
    return dict(marked[number] for number in sorted(marked)), checksum


def _variables(group: h5netcdf.Group) -> Iterator[h5netcdf.Variable]:
    yield from (group.variables[name] for name in sorted(group.variables))
    for name in sorted(group.groups):
        yield from _variables(group.groups[name])
