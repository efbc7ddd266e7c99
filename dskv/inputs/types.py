"""The types of the inputs that public functions take. Each also tells the front ends what its files hold.

The classes of other libraries are named in quotes, so that none of them has to load.
"""

from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import TYPE_CHECKING, Annotated, TypeAlias, Union

from dskv.io.locations import PathLike
from dskv.options import Option

if TYPE_CHECKING:
    import pandas
    import polars
    import xarray
    from numpy.typing import ArrayLike

    from dskv.data.embeddings import Embeddings
    from dskv.data.enrolment import Enrolment
    from dskv.data.trials import TrialList
    from dskv.io.table_sources import TableFrame

Frame: TypeAlias = Union["pandas.DataFrame", "polars.DataFrame", "polars.LazyFrame", "TableFrame"]
EmbeddingsLike: TypeAlias = Annotated[
    Union[PathLike, "xarray.Dataset", Frame, Mapping[str, "ArrayLike"], "ArrayLike", "Embeddings"],
    Option(reads="embeddings"),
]
LabelTable: TypeAlias = Annotated[
    Union[PathLike, Frame, "pandas.Series", Mapping[str, str]], Option(reads="labels")
]
LabelTables: TypeAlias = LabelTable | Sequence[LabelTable]
EnrolmentLike: TypeAlias = Annotated[
    Union[PathLike, "xarray.Dataset", Frame, Mapping[str, Sequence[str]], "Enrolment"],
    Option(reads="enrolment"),
]
TrialsLike: TypeAlias = Annotated[
    Union[PathLike, "xarray.Dataset", Frame, Iterable[tuple[object, ...]], "TrialList"],
    Option(reads="trials", may_be_empty=True),
]
# A file of scores, or `dskv.Scores`, which this layer cannot name.
ScoresLike: TypeAlias = Annotated[PathLike | Sized, Option(reads="scores")]
OutputPath: TypeAlias = Annotated[PathLike, Option(writes=True)]
Condition: TypeAlias = Annotated[str, Option(metavar="CONDITION", is_condition=True, may_be_empty=True)]
PairCondition: TypeAlias = Annotated[str, Option(metavar="RULE", is_condition=True)]
