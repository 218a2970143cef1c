"""Finding out whether a model and its table are what they are taken for."""
