"""A guard against outcomes among the features of a packed regional table."""

from neurodr.cohort.follow_up.specs import list_follow_up_columns
from neurodr.errors import InputError
from neurodr.formatting import format_truncated_list
from neurodr.io.pack import Pack
from neurodr.io.pack_format import PACK_AGAIN_HINT
from neurodr.io.tables.column_names import normalize_column_name
from neurodr.io.tables.read import read_tables
from neurodr.options import CohortOptions
from neurodr.spaces.features import FeatureSpace
from neurodr.spaces.stacked import get_measure_spaces


def check_packed_features(pack: Pack, options: CohortOptions) -> None:
    """Reject a `pack` that holds a clinical column of `options`; packing knows no outcome."""
    features = {
        normalize_column_name(name)
        for part in get_measure_spaces(pack.space).values()
        if isinstance(part, FeatureSpace)
        for name in part.names
    }
    outcomes = [*options.target, *list_follow_up_columns(options)]
    clinical_columns = [*outcomes, *options.covariate]
    if features and "columns" not in pack.origin.settings:
        for table in read_tables(options.table, outcomes):
            clinical_columns += table.header if any(map(table.find_column, outcomes)) else []
    names = dict.fromkeys(
        name for name in clinical_columns if normalize_column_name(name) in features
    )
    if names:
        raise InputError(
            f"{pack.path} holds {format_truncated_list(names)} among its features, but an outcome, "
            f"a covariate or a column beside an outcome is no feature. {PACK_AGAIN_HINT}, with "
            "--columns that match the regions alone."
        )
