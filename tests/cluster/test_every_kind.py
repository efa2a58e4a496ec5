"""Each kind of scan and of outcome runs on Dask, and resumes after a kill, to the last bit."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

_RESAMPLES = "--folds 3 --permutations 39 --bootstraps 30"
_ADNI = "adni.pack --table adni/tables/ADNIMERGE.csv --covariate AGE"
_CORTEX = "--table cortex/clinical.csv --target score"
COMMANDS = {
    "associate": f"associate {_ADNI} --slope MMSE --conversion DX=Dementia --permutations 3000",
    "prognosis": f"fit ridge {_ADNI} --slope MMSE --conversion DX=Dementia {_RESAMPLES}",
    "scan change": f"fit ridge {_ADNI} --scan-change --slope MMSE {_RESAMPLES}",
    "surface": f"fit spca surface.pack {_CORTEX} --components 2 --folds 3 --bootstraps 4",
    "associate on a surface": f"associate surface.pack {_CORTEX} --permutations 800",
    "table": f"fit spca table.pack {_CORTEX} --components 2 {_RESAMPLES}",
    "measures": f"fit ridge measures.pack {_CORTEX} {_RESAMPLES}",
}


@pytest.fixture(scope="module")
def project(tmp_path_factory, neurodr):
    directory = tmp_path_factory.mktemp("kinds")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        for command in (
            "simulate adni --scans 400 --voxel-size 10 -o adni",
            "simulate cortex --scans 40 -o cortex",
            "pack adni/images -o adni.pack",
            "pack cortex/subjects -o surface.pack",
            "pack --features cortex/?h.thickness.tsv -o table.pack",
            "pack --measure left=cortex/lh.thickness.tsv --measure right=cortex/rh.thickness.tsv "
            "-o measures.pack",
        ):
            neurodr(*command.split())
        yield directory


@pytest.mark.parametrize("kind", COMMANDS)
def test_killed_run_resumes_on_dask(
    kind, project, dask, neurodr, differences, wait_until, tmp_path
):
    def build_arguments(output, *more):
        return [*COMMANDS[kind].split(), "--no-report", "-o", str(tmp_path / output), *more]

    neurodr(*build_arguments("unbroken"))
    job = subprocess.Popen(
        [sys.executable, "-m", "neurodr_cli", *build_arguments("run", "--jobs", "1")]
    )
    try:
        wait_until(lambda: any(tmp_path.glob("run/*/work/*/*[0-9]")) or job.poll() is not None)
    finally:
        job.kill()
        job.wait()
    assert not (tmp_path / "run" / "run.json").exists()

    (worker,) = dask.add_workers(1)
    assert "resumed" in neurodr(*build_arguments("run", "--scheduler", dask.address)).output
    assert differences(tmp_path / "unbroken", tmp_path / "run") == []
    assert dask.count_finished_tasks()[worker] > 0
