"""Parse ARFF with scikit-learn's private copy of liac-arff: SciPy's reader lacks strings and Unicode."""

import re

import pandas as pd
lazy from sklearn.externals import _arff

from regsweep_data import limits
from regsweep_data.dataset import DataError


def parse_arff(name: str, text: str) -> pd.DataFrame:
    """Return the data with the declared types. Dates, which liac-arff lacks, are read as strings."""
    text = re.sub(r"""(?im)^(@attribute\s+(?:'.*?'|".*?"|\S+)\s+)date\b.*""", r"\1string", text)
    cell_count = text.count("\n") * text.lower().count("@attribute")
    limits.check_limit(cell_count, limits.MAX_VALUES, f"cells in {name}")
    try:
        document = _arff.loads(text)
    except _arff.ArffException as error:
        raise DataError(f"cannot read {name} as ARFF: {error}") from None
    kinds = dict(document["attributes"])
    frame = pd.DataFrame(document["data"], columns=list(kinds))
    return frame.astype({label: "category" for label, kind in kinds.items() if isinstance(kind, list)})
