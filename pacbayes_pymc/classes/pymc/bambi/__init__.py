"""A `bambi.Model` as a class. Nothing here imports Bambi: whoever has such a model has done so."""
