"""The file format: one netCDF file with numeric arrays and a JSON manifest that places them."""

from pacbayes_pymc.io.files import FORMAT_VERSION, PathLike, opened, save, write
from pacbayes_pymc.io.records import from_record, saved_loss, to_record

__all__ = [
    "FORMAT_VERSION",
    "PathLike",
    "from_record",
    "opened",
    "save",
    "saved_loss",
    "to_record",
    "write",
]
