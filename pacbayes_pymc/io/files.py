"""Writing a file safely, and opening one of any released version."""

import io
import json
import os
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.io import migrations
from pacbayes_pymc.io.encoding import Encoder

FORMAT_VERSION = 3
_MARK = "pacbayes_pymc"
PathLike = str | os.PathLike[str]


def save(path: PathLike, kind: str, content: Any) -> None:
    """Write nested plain values, arrays and pandas objects."""
    write(path, lambda: _image(kind, content))


def write(path: PathLike, build: Callable[[], bytes]) -> None:
    """Check the path, and only then build the content. A failure leaves an old file whole."""
    target = Path(path)
    if not target.parent.is_dir() or target.is_dir():
        raise PacBayesError(f"Cannot save to {str(target)!r}: give a file in a folder that exists.")
    image = build()
    scratch = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with scratch.open("wb") as file:
            file.write(image)
            file.flush()
            os.fsync(file.fileno())  # some file systems report a full disk only now
        scratch.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(target)) from None
    finally:
        if scratch.exists():  # on a read-only disk, even removing what is not there fails
            scratch.unlink()


def _image(kind: str, content: Any) -> bytes:
    """Build the file in memory, because HDF5 crashes the process after a write that fails."""
    import h5netcdf  # slow to import, and most runs save nothing

    encoder = Encoder()
    manifest = np.frombuffer(json.dumps(encoder.encode(content)).encode(), dtype=np.uint8)
    arrays = {name: np.frombuffer(pool, name) for name, pool in encoder.pools.items()}
    buffer = io.BytesIO()
    with h5netcdf.File(buffer, "w") as file:
        file.attrs.update(software=_MARK, format_version=FORMAT_VERSION, kind=kind)
        for name, values in ({"manifest": manifest} | arrays).items():
            file.dimensions[f"{name}_0"] = len(values)
            file.create_variable(name, (f"{name}_0",), data=values, fletcher32=True)
    # A view would pin the buffer, which then cannot be collected with a failed save's traceback.
    return buffer.getvalue()


@contextmanager
def opened(path: PathLike, kind: str) -> Iterator[Any]:
    """Give what `save` wrote, upgraded to today's format.

    Content that the caller finds incomplete is reported as damage.
    """
    name = repr(os.fspath(path))
    if not Path(path).is_file():
        raise PacBayesError(f"There is no file {name}.")
    damaged = f"{name} is truncated, damaged or not a file of {_MARK}. Save it again."
    try:
        with xr.open_dataset(Path(path), engine="h5netcdf", decode_cf=False) as dataset:
            version = _checked_version(dataset.attrs, kind, name)
            arrays = {key: variable.to_numpy() for key, variable in dataset.data_vars.items()}
        manifest = json.loads(arrays["manifest"].tobytes())
        content = migrations.upgraded(manifest, arrays, version, kind)
    except PacBayesError:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise PacBayesError(damaged) from error
    try:
        yield content
    except KeyError as error:
        raise PacBayesError(damaged) from error


def _checked_version(header: Mapping[Any, Any], kind: str, name: str) -> int:
    if header.get("software") != _MARK:
        raise PacBayesError(f"{name} is a netCDF file, but was not written by {_MARK}.")
    version = int(header["format_version"])
    if version > FORMAT_VERSION:
        raise PacBayesError(
            f"{name} has the newer format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade {_MARK}."
        )
    if header["kind"] != kind:
        raise PacBayesError(
            f"{name} holds a {header['kind']}, not a {kind}. Open it with that type's `load`."
        )
    return version
