"""The file format: one netCDF file with numeric arrays and a JSON manifest that places them."""

from pacbayes_pymc.io.files import FORMAT_VERSION, PathLike, opened, save

__all__ = ["FORMAT_VERSION", "PathLike", "opened", "save"]
