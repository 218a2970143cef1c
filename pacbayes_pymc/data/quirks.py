"""Ways of reading rows that a saved class may depend on."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Quirks:
    """How a file's rows must be read, so that its draws still fit them. New fits have none.

    They reach a class with its `Table`, and files hold them under these names.

    Attributes
    ----------
    exact_text
        Each spelling of a text is a level of its own, and none is doubted.
    any_size
        A formula's matrix has no limit.
    keeps_declared_levels
        A level in ``C(g, levels=[...])`` has a column, even without a row.
    keeps_redundant_columns
        So has a computed level without a row, and a column that others determine.
    drops_products_with_one
        The term ``1:x``, as from ``(1 + a):x``, is the intercept.
    python_calls
        `pmin` and `pmax` are NumPy's, which ignore a third argument, and `factor` is `C`.
    floats_in_code
        A formula's code gets only floats and categoricals, and pandas matches their levels.
        Whole numbers stay whole, in all terms, only if some term passes them to `C`.
    unchecked_terms
        A formula may use identifiers, dates, other rows and ^, and remove what the table lacks.
    fixed_units
        A stream's column that was constant at first keeps the unit 1.
    raw_predictions
        Means are PyMC's even where its formula is wrong, and probabilities need not sum to 1.
    columns_by_position
        A matrix's columns fill a container in the order in which they come.
    merges_equal_arrays
        Arrays that are equal in a Bambi model's own rows are read from one column.
    trains_on_codes
        A classifier is trained on the codes of its labels.
    response_as_column
        A network gets its response as a column, whatever the shape of its output.
    """

    exact_text: bool = False
    any_size: bool = False
    keeps_declared_levels: bool = False
    keeps_redundant_columns: bool = False
    drops_products_with_one: bool = False
    python_calls: bool = False
    floats_in_code: bool = False
    unchecked_terms: bool = False
    fixed_units: bool = False
    raw_predictions: bool = False
    columns_by_position: bool = False
    merges_equal_arrays: bool = False
    trains_on_codes: bool = False
    response_as_column: bool = False


NO_QUIRKS = Quirks()
