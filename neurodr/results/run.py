"""The reader of a run directory, for the report, `plot`, `compare` and the terminal."""

import zlib
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from xml.parsers.expat import ExpatError
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from isal.igzip_lib import IsalError
from nibabel.filebasedimages import ImageFileError

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.inference.anatomy import ContrastMaps
from neurodr.inference.verdict import NO_EVIDENCE, NOT_TESTED, ORDER_ONLY, PREDICTS, decide_verdict
from neurodr.methods.registry import METHODS
from neurodr.results.contrasts_file import CONTRASTS_FILE, load_contrasts
from neurodr.results.files import ATLAS, make_safe_filename
from neurodr.results.migrations import migrate_metrics
from neurodr.results.run_directory import read_record
from neurodr.spaces.atlas import Atlas
from neurodr.spaces.base import Space
from neurodr.spaces.csv_files import read_table
from neurodr.spaces.registry import SPACES

# The columns that readers rely on. Others are used where they are present.
_REQUIRED_COLUMNS = {
    "metrics": ["target", "model", "n", "r2", "r2_added", "mae", "r", "p_value"],
    "predictions": ["id", "target", "observed", "predicted", "fold"],
    "observed": ["id"],
    "cohort": ["image", "used", "reason"],
    "components": ["component", "target"],
    "regions": ["target", "label", "name"],
    "clusters": ["target", "cluster", "direction", "n_voxels", "regions", "side", "p_fwe"],
    "atlas": ["label", "name"],
}
_NUMERIC_COLUMN_PATTERN = (
    r"^(n|n_voxels|mae|r|auc|c_index|label|fold|observed|predicted|verdict_p|p_.*|r2.*)$"
)
_READ_ERRORS: Any = (
    OSError,
    ValueError,
    LookupError,
    EOFError,
    BadZipFile,
    ImageFileError,
    ExpatError,
    zlib.error,
    IsalError,
)


MEASURE_NAMES = {"c_index": "concordance", "auc": "AUC", "r2": "R²"}


@dataclass(frozen=True)
class RunTarget:
    """One target of a run, as run.json describes it."""

    name: str
    binary: bool
    label: str  # the name, with its transform or its class
    stem: str  # for file names
    classes: tuple[str, ...]  # what a diagnosis's 0 and 1 stand for
    survival: bool = False  # a time to an event
    time_unit: str = ""
    baseline: str | None = None  # the column whose value at the scan is adjusted for
    covariates: tuple[str, ...] = ()  # the other columns of a formula

    @property
    def quantity(self) -> str:
        """The predicted quantity, which increases with a positive map value."""
        if self.survival:
            return f"risk of {self.label.removeprefix('time to ')}"
        return f"chance of {self.label}" if self.binary else self.label

    def describe_effect(self, direction: str) -> str:
        """Describe the effect on the target of a `direction`: positive, negative, mixed or none."""
        up, down, quantity = "higher", "lower", self.quantity
        if quantity.startswith("yearly change"):  # where "higher" could be read as "faster"
            up, down, quantity = "more positive", "more negative", quantity.removeprefix("yearly ")
        if direction == "none":
            return "no clear direction"
        comparative = {"positive": up, "negative": down}.get(direction, f"{up} or {down}")
        return f"{comparative} {quantity}"

    @property
    def measure(self) -> str:
        """The column of metrics.csv that summarises the target's accuracy."""
        return "c_index" if self.survival else "auc" if self.binary else "r2"


class Run:
    """A run's record, tables and maps. An unreadable file raises `InputError`."""

    def __init__(self, directory: Path, record: dict[str, Any]) -> None:
        self.directory = directory
        self.record = record
        self._tables: dict[str, pd.DataFrame] = {}

    @classmethod
    def read(cls, directory: str | Path) -> Run:
        return cls(Path(directory), read_record(Path(directory)))

    @property
    def kind(self) -> str:
        """The command that wrote the run."""
        return self.record.get("kind", "")

    @property
    def method(self) -> str:
        return self.record.get("method", "")

    @property
    def details(self) -> dict[str, Any]:
        return self.record.get("details") or {}

    @property
    def selects_regions(self) -> bool:
        return self.method in METHODS and METHODS[self.method].needs_atlas

    @property
    def embeds(self) -> bool:
        return self.method in METHODS and METHODS[self.method].embeds

    @property
    def lesions(self) -> bool:
        return bool(self.record.get("focal"))

    def get_covariates(self, target: RunTarget) -> list[str]:
        """Return the names of the predictors in the model of `target` without images."""
        covariates = list(target.covariates) or self.record["covariates"]
        return covariates + [f"{target.baseline} at the scan"] * bool(target.baseline)

    def get_adjustment_terms(self, target: RunTarget | None = None) -> list[str]:
        covariates = self.get_covariates(target) if target else self.record["covariates"]
        return [*covariates, *filter(None, [self.record["site"]])]

    def get_options(self, group: str) -> dict[str, Any]:
        return self.record["options"].get(group, {})

    @cached_property
    def targets(self) -> list[RunTarget]:
        with self._convert_read_errors("run.json"):
            entries = self.record.get("targets", [])
            return [_parse_target(entry, [other["name"] for other in entries]) for entry in entries]

    def get_table(self, name: str, target: RunTarget | None = None) -> pd.DataFrame:
        """Return `name`.csv, or its rows for `target`; empty if the run has no such file."""
        if name not in self._tables:
            self._tables[name] = self._read_table(name)
        table = self._tables[name]
        return table if target is None or table.empty else table[table["target"] == target.name]

    def get_metrics(self, target: RunTarget, name: str = "metrics") -> pd.DataFrame:
        """Return the rows of `name`.csv for `target`, indexed by model."""
        rows = self.get_table(name, target)
        return rows if rows.empty else rows.set_index("model", drop=False)

    def get_method_metrics(self, target: RunTarget) -> pd.Series:
        """Return the method's row of metrics.csv for `target`. It always has a verdict."""
        if self.method not in (rows := self.get_metrics(target)).index:
            return pd.Series(decide_verdict({}, np.nan))
        return rows.loc[self.method]

    def get_scored_predictions(self, target: RunTarget) -> pd.DataFrame:
        """Return the rows of predictions.csv for `target` that count in the metrics."""
        rows = self.get_table("predictions", target).dropna(subset=["observed", "predicted"])
        if "in_reference" in rows:  # `fit` scores the reference subjects; `apply` the others.
            rows = rows[rows["in_reference"] == (self.kind == "fit")]
        return rows[~rows["in_training"]] if "in_training" in rows else rows

    def has_precision_weights(self, target: RunTarget) -> bool:
        """Return whether the predictions of `target` are weighted, as those of slopes are."""
        return bool(self.get_scored_predictions(target).filter(["weight"]).count().any())

    def get_scores(self) -> Array:
        """Return the (n, r) component scores."""
        return self.get_table("scores").filter(regex=r"^c\d+$").to_numpy(float)

    def get_selected_regions(self, target: RunTarget) -> pd.DataFrame:
        """Return the regions selected for `target`, without the whole-brain term."""
        return self.get_table("regions", target).dropna(subset="label").astype({"label": int})

    @cached_property
    def space(self) -> Space:
        with self._convert_read_errors("the mask"):
            return SPACES[self.record["space"]].read(self.directory)

    @cached_property
    def atlas(self) -> Atlas | None:
        labels, names = next(self.iter_maps(ATLAS), None), self.get_table("atlas")
        if labels is None or names.empty:
            return None
        return Atlas(labels.astype(int), dict(zip(names["label"], names["name"], strict=True)))

    @cached_property
    def contrasts(self) -> ContrastMaps | None:
        """The maps for the test of replication; None for a run of an earlier release."""
        if not self._has_file(CONTRASTS_FILE):
            return None
        with self._convert_read_errors(CONTRASTS_FILE):
            return load_contrasts(self.directory, len(self.targets), self.space.n_features)

    def iter_maps(self, stem: str) -> Iterator[Array]:
        """Yield each (p,) map stored under `stem`, if the run has any."""
        if self._has_file(file := self.space.list_map_files(stem)[0]):
            with self._convert_read_errors(file):
                yield from self.space.load_maps(self.directory, stem)

    def load_target_map(self, target: RunTarget, kind: str) -> Array | None:
        return next(self.iter_maps(f"{kind}_{target.stem}"), None)

    def _has_file(self, file: str) -> bool:
        return (self.directory / file).exists() or file in self.record.get("files", ())

    def _read_table(self, name: str) -> pd.DataFrame:
        required = _REQUIRED_COLUMNS.get(name.removeprefix("training_"), [])
        if not self._has_file(file := f"{name}.csv"):
            return pd.DataFrame(columns=required)
        with self._convert_read_errors(file):
            table = read_table(self.directory / file)
            if missing := [column for column in required if column not in table]:
                raise ValueError(f"it has no column {missing[0]}")
            if name != "observed":
                _parse_numbers(table, table.filter(regex=_NUMERIC_COLUMN_PATTERN))
            elif not self.details.get("formula"):  # The user's names; a formula's may hold text.
                _parse_numbers(table, table.columns.difference(["id", "visit"]))
            if "in_training" in table and len(table) and table["in_training"].dtype != bool:
                raise ValueError("in_training is not True or False in every row")
            if name.endswith("metrics"):
                table = migrate_metrics(table)
                _validate_metrics(table)
            return table

    @contextmanager
    def _convert_read_errors(self, file_description: str) -> Iterator[None]:
        try:
            yield
        except _READ_ERRORS as error:
            raise InputError(
                f"In {self.directory}, {file_description} is invalid: {str(error).strip()}. "
                "Restore the file, or rerun the command."
            ) from error


def _parse_numbers(table: pd.DataFrame, columns: Iterable[Hashable]) -> None:
    for column in columns:
        numbers = pd.to_numeric(table[column], errors="coerce")
        if len(invalid := table[column][numbers.isna()].dropna()):
            raise ValueError(f"row {invalid.index[0] + 2} has {invalid.iloc[0]!r} for {column}")
        table[column] = numbers


def _validate_metrics(metrics: pd.DataFrame) -> None:
    if metrics.duplicated(["target", "model"]).any():
        raise ValueError("a model has two rows for one target")
    verdicts = {PREDICTS, ORDER_ONLY, NO_EVIDENCE, NOT_TESTED}
    if unknown := set(metrics["verdict"].dropna()) - verdicts:
        raise ValueError(f"{unknown.pop()!r} is not a verdict")


def _parse_target(entry: dict[str, Any], names: list[str]) -> RunTarget:
    name, label = entry["name"], entry.get("label") or entry["name"]
    classes: tuple[str, ...] = ()
    if entry["binary"]:
        positive = entry["positive"]
        positive = f"{positive:g}" if isinstance(positive, float) else str(positive)
        label = f"{name.removesuffix(f'={positive}')} = {positive}"
        classes = (f"not {positive}", label)
    elif entry["transform"]:
        label = f"{'log' if entry['transform'] == 'log' else 'rank-normalised'} {label}"
    optional_fields: dict[str, Any] = {
        key: entry[key] for key in ("survival", "time_unit", "baseline") if key in entry
    } | {"covariates": tuple(entry.get("covariates", ()))}
    return RunTarget(
        name, entry["binary"], label, make_safe_filename(name, names), classes, **optional_fields
    )
