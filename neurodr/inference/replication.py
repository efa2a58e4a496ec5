"""The accuracy and the tests of a frozen model in a new cohort."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from neurodr.arrays import Array
from neurodr.formatting import format_significant
from neurodr.inference.application import Application
from neurodr.inference.differences import DROP_COLUMNS, compute_accuracy_drop
from neurodr.inference.significance import adjust_holm, compute_frozen_p_value
from neurodr.inference.tables import (
    CONFOUNDED_WITH_LEVEL,
    METRICS_COLUMNS,
    SITE_COLUMNS,
    WHOLE_MODEL_TERM,
    adjust_p_values,
    build_accuracy_rows,
    build_coefficient_rows,
    build_risk_row,
    build_survival_table,
    get_untested_reason,
    iter_site_rows,
)
from neurodr.inference.verdict import ALPHA, decide_verdict
from neurodr.outcomes.base import Row
from neurodr.outcomes.continuous import CALIBRATION_COLUMNS


class Replication:
    """The evaluation of `application`. Training subjects and controls are not scored."""

    def __init__(self, application: Application) -> None:
        self._application, self._dataset = application, application.test_dataset
        self._frozen = application.frozen
        self._predicted = {
            self._frozen.method: application.predicted,
            "covariates": application.predicted_without_images,
        }
        observed = map(self._dataset.find_observed_rows, range(len(self._dataset.targets)))
        self._rows = [rows[application.is_scored[rows]] for rows in observed]
        self._scored = {
            index: rows
            for index, rows in enumerate(self._rows)
            if not self._get_unscored_reason(index)
        }
        self._p_values, self._unadjusted_p_values = np.full((2, len(self._rows)), np.nan)
        for index, rows in self._scored.items():
            self._p_values[index], self._unadjusted_p_values[index] = self._compute_p_values(
                index, rows
            )

    def compute_metrics(self, training_metrics: pd.DataFrame) -> pd.DataFrame:
        """Return metrics.csv: each target's model, and then its covariates alone.

        The drop in accuracy is tested for targets that are in the fit's `training_metrics`.
        """
        dataset, method, table = self._dataset, self._frozen.method, list[Row]()
        test = "held-out" + ", Holm" * (len(self._scored) > 1)
        for index, adjusted_p in enumerate(adjust_holm(self._p_values)):
            rows, target = self._rows[index], dataset.targets[index]
            row: Row = {"target": target.name, "model": method, "n": len(rows)}
            others: list[Row] = []
            if index in self._scored:
                threshold = self._frozen.thresholds[index]
                row, *others = build_accuracy_rows(
                    dataset, index, rows, self._predicted, None, threshold
                )
                row |= self._fit_calibration_line(index, rows)
                row |= {"p_value": self._p_values[index], "verdict_test": test}
                metric = dataset.get_outcome(index, rows).headline_metric
                for training in training_metrics.to_dict("records"):
                    if (training["target"], training["model"]) == (target.name, method):
                        row |= compute_accuracy_drop(training, row, metric)
            reason = self._get_unscored_reason(index) or get_untested_reason(dataset, index, rows)
            row |= decide_verdict(row, adjusted_p, reason)
            if self._p_values[index] > ALPHA >= self._unadjusted_p_values[index]:
                row["verdict_reason"] = CONFOUNDED_WITH_LEVEL
            table += [row, *others]
        return pd.DataFrame(table, columns=METRICS_COLUMNS + CALIBRATION_COLUMNS + DROP_COLUMNS)

    def compute_regression(self, scores: pd.DataFrame) -> pd.DataFrame:
        """Return regression.csv for the component `scores`.

        An outcome's component is tested apart from the shared ones: it may nearly equal one of
        them, and in one regression either could then take any sign.
        """
        fitted_to, design = self._frozen.model.fitted_to, self._application.test_design
        table: list[Row] = []
        for index, rows in self._scored.items():
            shared, supervised = (
                build_coefficient_rows(self._dataset, design, index, rows, scores.loc[:, mask])
                for mask in (~fitted_to.any(axis=1), fitted_to[:, index])
            )
            table += [row for row in shared + supervised if row["family"]]
            table += [row for row in shared if not row["family"]]
            table.append(
                {"target": design.targets[index].name, "term": WHOLE_MODEL_TERM}
                | {"family": WHOLE_MODEL_TERM, "p_value": self._p_values[index], "test": "held-out"}
                | build_risk_row(self._dataset, index, rows, self._application.from_images, None)
            )
        return adjust_p_values(table)

    def compute_site_metrics(self) -> pd.DataFrame:
        """Return sites.csv."""
        table = [
            row
            for index, rows in self._scored.items()
            for row in iter_site_rows(self._dataset, index, rows, self._predicted)
        ]
        return pd.DataFrame(table, columns=SITE_COLUMNS)

    def compute_survival_curves(self) -> pd.DataFrame:
        """Return kaplan_meier.csv."""
        scored = self._scored.items()
        return build_survival_table(self._dataset, scored, self._application.predicted)

    def iter_messages(self) -> Iterator[str]:
        """Yield why a target with values is not scored, or its significant prediction offset."""
        for index, target in enumerate(self._dataset.targets):
            if index not in self._scored:
                if len(self._dataset.find_observed_rows(index)):
                    yield self._get_unscored_reason(index)
            elif target.is_score and not self._application.cohort.reference:
                line = self._fit_calibration_line(index, self._scored[index])
                if line["offset_low"] * line["offset_high"] > 0:
                    low, high = sorted(abs(line[f"offset_{end}"]) for end in ("low", "high"))
                    yield (
                        f"The predicted {target.name} is on average "
                        f"{format_significant(abs(line['offset']))} too "
                        f"{'low' if line['offset'] > 0 else 'high'} (95% CI "
                        f"{format_significant(low)} to {format_significant(high)})."
                    )

    def _get_unscored_reason(self, index: int) -> str:
        """Return why the target `index` cannot be scored; a fit has the same minima."""
        rows, target = self._rows[index], self._dataset.targets[index]
        if not len(rows):
            return f"{target.name} is not scored: no new subject has it."
        outcome = self._dataset.get_outcome(index, rows)
        if shortage := outcome.describe_shortage(self._dataset.groups[rows]):
            hint = ""
            if target.survival:
                option = self._frozen.design.specs[target.column].kind
                hint = f" If the table codes the event differently, give --{option}."
            return f"{target.name} is not scored: {shortage}.{hint}"
        return f"{target.name} is not scored: it is constant." if outcome.is_constant else ""

    def _fit_calibration_line(self, index: int, rows: Array) -> Row:
        dataset, predicted = self._dataset, self._application.predicted[rows, index]
        outcome = dataset.get_outcome(index, rows)
        return outcome.fit_calibration_line(
            dataset.covariates[rows], predicted, dataset.groups[rows]
        )

    def _compute_p_values(self, index: int, rows: Array) -> list[float]:
        """Test, one-sided, that the images' part of the prediction adds to covariates and sites.

        The second p-value takes a score at the scan to have no measurement error.
        """
        responses, nuisance = self._dataset.build_test_inputs(index, rows)
        from_images, groups = self._application.from_images[rows, index], self._dataset.groups[rows]
        p_values = [
            compute_frozen_p_value(x[None], nuisance, from_images, groups) for x in responses
        ]
        return [float(np.max(p_values)), p_values[0]]
