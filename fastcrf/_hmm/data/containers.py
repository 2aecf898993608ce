"""The helpers with which an HMM reads other libraries' containers."""

from fastcrf._features.tables import as_numpy as as_numpy
from fastcrf._features.tables import column_names as column_names
from fastcrf._features.tables import is_array as is_array
from fastcrf._features.tables import is_category as is_category
from fastcrf._features.tables import is_pandas as is_pandas
from fastcrf._features.tables import snapshot as snapshot
from fastcrf._features.tables import unnested as unnested
from fastcrf._features.tables import without_index as without_index
