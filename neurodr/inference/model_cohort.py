"""Loading of a new cohort with the space, columns and categories of a frozen model."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from neurodr.cohort.cohort import Cohort
from neurodr.cohort.follow_up.specs import (
    OUTCOME_OPTIONS,
    OutcomeSpec,
    format_spec_options,
    parse_outcome_specs,
)
from neurodr.cohort.load import load_cohort
from neurodr.cohort.matching.requested_columns import SCAN_COLUMNS
from neurodr.errors import InputError
from neurodr.formatting import format_truncated_list, join_with_and
from neurodr.inference.design import Design
from neurodr.inference.frozen import FrozenModel
from neurodr.io.tables.column_names import normalize_column_name
from neurodr.options import ApplyOptions, CohortOptions, ImageSource, parse_pairs
from neurodr.parallel.memory import compute_streaming_concurrency


def load_cohort_for_model(
    frozen: FrozenModel, images: ImageSource, options: CohortOptions, differences: ApplyOptions
) -> Cohort:
    """Load `images` in the space of `frozen`, with the model's names for columns and categories."""
    design = frozen.design
    if options.scan_change and not design.scan_change:
        raise InputError("The model was fitted to single scans. Leave out --scan-change.")
    targets = list(dict.fromkeys(target.column for target in design.targets))
    targets = [name for name in targets if name not in design.specs]
    covariates = [covariate.column for covariate in design.covariates]
    follow_up_columns = [name for spec in design.specs.values() for name in spec.columns]
    table_names = _map_column_names(
        [*targets, *follow_up_columns, *covariates, *filter(None, [frozen.site])],
        parse_pairs(differences.rename, "--rename"),
    )
    specs = _resolve_outcome_specs(design, options, table_names)
    table_names |= {name: spec.name for name, spec in specs.items()}
    model_names = {
        normalize_column_name(name): model_name
        for model_name, table_name in table_names.items()
        for name in (model_name, table_name)
    }
    recodings = _parse_recodings(parse_pairs(differences.recode, "--recode"), model_names, design)
    options = replace(options, scan_change=design.scan_change)
    if options.table or options.features or options.measure:  # Measures may be tables too.
        options = replace(
            options,
            target=[table_names[name] for name in targets],
            covariate=[table_names[name] for name in covariates],
            categorical=[
                specs[name].column if name in specs else table_names[name]
                for name in design.text_columns
            ],
            site=options.site or table_names.get(frozen.site or ""),
            **format_spec_options(specs.values()),
        )
    elif missing := [x for x in covariates if normalize_column_name(x) not in SCAN_COLUMNS]:
        raise InputError(
            f"The model needs the covariates {join_with_and(missing)}: give a --table with them."
        )
    else:
        options = replace(options, covariate=covariates)
    cohort = load_cohort(images, space=frozen.space, before_reading=_check_memory, **vars(options))

    def get_model_name(name: str) -> str:
        return model_names[normalize_column_name(name)]

    def convert_table(table: pd.DataFrame) -> pd.DataFrame:
        return table.rename(columns=get_model_name).replace(recodings)

    cohort = replace(
        cohort,
        targets=convert_table(cohort.targets),
        covariates=convert_table(cohort.covariates),
        follow_up=cohort.follow_up.rename_columns(get_model_name),
    )
    if differences.new_sites and cohort.sites is not None:
        cohort = replace(cohort, sites=np.char.add("new site ", cohort.sites))
    return cohort


def _check_memory(n_scans: int, n_features: int, packed: bool) -> None:
    compute_streaming_concurrency(n_scans, n_features, packed, task_bytes=50_000_000)


def iter_unscored_notes(cohort: Cohort, design: Design, has_table: bool) -> Iterator[str]:
    """Yield a note for the targets of `design`, of each kind, that have no value in `cohort`."""
    present = cohort.targets.dropna(axis=1, how="all")
    columns = dict.fromkeys(x.column for x in design.targets if x.column not in present)
    if absent := [name for name in columns if name in design.specs]:
        yield f"No subject has follow-up for {join_with_and(absent)}: predicted, but not scored."
    if has_table and (absent := [name for name in columns if name not in design.specs]):
        yield (
            f"The table has no values of {join_with_and(absent)}: predicted, but not scored. If "
            f"the column has another name, add --rename {absent[0]}=COLUMN."
        )


def _resolve_outcome_specs(
    design: Design, options: CohortOptions, table_names: Mapping[str, str]
) -> dict[str, OutcomeSpec]:
    """Return the derived outcomes of `design` under `table_names`; `options` override them."""
    specs = {
        name: spec.rename_columns(table_names.__getitem__) for name, spec in design.specs.items()
    }
    for kind in OUTCOME_OPTIONS:
        overrides = [spec for spec in parse_outcome_specs(options) if spec.kind == kind]
        names = [name for name, spec in specs.items() if spec.kind == kind]
        if overrides and len(overrides) != len(names):
            raise InputError(
                f"--{kind} says how this cohort records an outcome of the model's, which has "
                f"{len(names)} of that kind. Give one for each, in the same order, or none."
            )
        specs |= zip(names, overrides, strict=False)
    return specs


def _map_column_names(columns: list[str], rename: Mapping[str, str]) -> dict[str, str]:
    """Map each of the model's `columns` to its name in the new table, given `rename`."""
    new_names = {normalize_column_name(old): new for old, new in rename.items()}
    if unknown := new_names.keys() - map(normalize_column_name, columns):
        raise InputError(
            f"--rename: the model has no column {min(unknown)!r}. "
            f"It has {format_truncated_list(columns, 12)}."
        )
    return {column: new_names.get(normalize_column_name(column), column) for column in columns}


def _parse_recodings(
    recode: Mapping[str, str], model_names: Mapping[str, str], design: Design
) -> dict[str, dict[Any, Any]]:
    """Parse `recode` into a map from the table's values to the model's, by model column."""
    coded = [covariate.column for covariate in design.covariates if covariate.codes]
    coded += [target.column for target in design.targets if isinstance(target.positive, float)]
    types = dict.fromkeys(design.text_columns, str) | dict.fromkeys(coded, float)
    recodings: dict[str, dict[Any, Any]] = {}
    for key, category in recode.items():
        try:
            name, value = key.split(":", 1)
            column = model_names[normalize_column_name(name)]
            recodings.setdefault(column, {})[types[column](value)] = types[column](category)
        except KeyError, ValueError:
            raise InputError(
                f"--recode {key}={category}: expected COLUMN:VALUE=CLASS for a categorical column "
                f"of the model ({join_with_and(types) if types else 'it has none'})."
            ) from None
    for name, spec in design.specs.items():  # A later class is coded like its source column.
        if name in design.text_columns:
            recodings.setdefault(name, recodings.get(spec.column, {}))
    return recodings
