"""Maps over a table's columns, as charts."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from neurodr.report.figures import COLUMN_INCHES, LINE_INCHES, Chart, wrap_paragraphs
from neurodr.report.map_charts import plot_feature_bars, plot_heat_map
from neurodr.report.maps import BrainMap, select_leading_indices
from neurodr.spaces.features import FeatureSpace

_ROW_INCHES = 0.135
_LEGEND_INCHES = COLUMN_INCHES - 0.4  # the width of its text


class FeatureRenderer:
    def __init__(self, space: FeatureSpace) -> None:
        self.space = space

    def build_chart(self, brain_map: BrainMap, max_features: int) -> Chart:
        """Chart up to `max_features` of `brain_map`: supported ones first, of both signs."""
        values = brain_map.values
        supported = np.zeros(len(values), bool)
        if brain_map.supported is not None:
            supported = brain_map.supported
        ranked = np.argsort(-np.abs(values), kind="stable")
        ranked = ranked[(values[ranked] != 0) | supported[ranked]]
        columns = ranked[
            select_leading_indices(values[ranked] > 0, supported[ranked], max_features)
        ]
        columns = columns[np.argsort(values[columns] < 0, kind="stable")]
        notes = brain_map.notes
        if len(columns) < len(ranked):
            notes = (f"Showing {len(columns)} of {len(ranked):,} regions.", *notes)
        # Truncation could remove the word that gives the direction.
        legend = [wrap_paragraphs([label], _LEGEND_INCHES) for label in brain_map.direction_labels]
        draw = partial(
            plot_feature_bars,
            values=values[columns],
            supported=None if brain_map.supported is None else supported[columns],
            names=[self.space.names[index] for index in columns],
            unit=brain_map.unit,
            direction_labels=["\n".join(lines) for lines in legend],
            threshold=brain_map.threshold,
        )
        height = 0.6 + LINE_INCHES * sum(map(len, legend)) + _ROW_INCHES * len(columns)
        return Chart(brain_map.stem, brain_map.caption, draw, height, notes=notes)

    def build_gallery_chart(self, brain_maps: Sequence[BrainMap], stem: str, caption: str) -> Chart:
        """Chart `brain_maps` as the rows of a heat map, each on its own scale."""
        matrix = np.array([row.values / (np.abs(row.values).max() or 1) for row in brain_maps])
        draw = partial(plot_heat_map, matrix=matrix, titles=[row.title for row in brain_maps])
        return Chart(stem, caption, draw, 0.5 + 0.2 * len(brain_maps), 2 * COLUMN_INCHES)
