"""A PyMC model as a class, and all work on PyTensor graphs.

Start at `binding`, which joins a model (`graph`) to its table (`inputs`). The predictor, the engine
and the other parts of a class all work from a binding.
"""
