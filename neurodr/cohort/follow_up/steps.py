"""Records of how outcomes and maps were derived from follow-up."""

from collections.abc import Iterator, Sequence

from neurodr.cohort.follow_up.specs import OutcomeSpec
from neurodr.cohort.matching.join import JoinedTables
from neurodr.provenance import Step, make_step


def iter_derivation_steps(specs: Sequence[OutcomeSpec], tables: JoinedTables) -> Iterator[Step]:
    """Yield the steps that derived `specs`, and any maps of change, from `tables`."""
    scan_change = tables.columns.options.scan_change
    if specs or scan_change:
        uses_visits = scan_change or any(spec.kind != "survival" for spec in specs)
        source = tables.visit_times.source if uses_visits else ""
        yield make_step("follow_up.baseline_scan", time_source=source)
    if scan_change:
        yield make_step("follow_up.scan_change")
    for spec in specs:
        if spec.kind in ("slope", "conversion"):
            yield make_step(f"follow_up.{spec.kind}", label=spec.label, column=spec.column)
