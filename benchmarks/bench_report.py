"""The CPU time and size of a report on 400 scans at 2 mm, in a new process."""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import Row
from neurodr.options import CohortOptions, RunOptions, StudyOptions
from neurodr.simulate.brain import simulate_brain
from neurodr.workflows.fit import fit_run
from neurodr.workflows.pack import pack_images

# The time includes importing matplotlib and Jinja, but not the modules that a fit imports.
_REPORT_SCRIPT = """
import sys, time
from pathlib import Path
import neurodr.workflows.fit
from neurodr.results.run_directory import read_record
start = time.process_time()
from neurodr.report.page import write_report
write_report(Path(sys.argv[1]), read_record(Path(sys.argv[1])))
print(time.process_time() - start)
"""
_CASES = {
    "default spca": ("spca", StudyOptions(), {}),
    "50 dense components": ("pca", StudyOptions(folds=0), {"n_components": 50}),
}


def run():
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        simulate_brain(n_scans=400, voxel_size=2).write(directory)
        pack = directory / "scans.pack"
        pack_images([directory / "images"], pack, CohortOptions(), overwrite=False)
        cohort = CohortOptions(table=[directory / "clinical.csv"], target=["score"])
        for case, (method, study, parameters) in _CASES.items():
            output = directory / method
            fit_run(method, [pack], output, cohort, study, RunOptions(report=False), parameters)
            seconds = float(subprocess.check_output([sys.executable, "-c", _REPORT_SCRIPT, output]))
            megabytes = (output / "report.html").stat().st_size / 1e6
            yield Row(f"Report of {case}, CPU seconds", seconds, max_value=4)
            yield Row(f"Report of {case}, MB", megabytes, max_value=10)
