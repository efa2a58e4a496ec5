import errno

import numba
import pytest
from numba.core.caching import CacheImpl

from neurodr.solvers.jit import compile_kernel


def double_value(value):
    return 2 * value


doubling_kernel = compile_kernel(double_value)


def quadruple_value(value):
    return doubling_kernel(doubling_kernel(value))


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))


def test_each_signature_has_separate_cache_file(tmp_path):
    compile_kernel(double_value)(1)
    compile_kernel(double_value)(0.25)
    later = compile_kernel(double_value)
    assert (later(1), later(0.25)) == (2, 0.5)
    assert later.dispatcher.stats.cache_hits.total() == len(list(tmp_path.rglob("*.*"))) == 2


def test_kernel_that_calls_another_is_cached():
    for hits in (0, 1):
        kernel = compile_kernel(quadruple_value)
        assert (kernel(1), kernel.dispatcher.stats.cache_hits.total()) == (4, hits)


@pytest.mark.parametrize("kept", [0, 100])
def test_corrupt_cache_file_is_recompiled(tmp_path, kept):
    compile_kernel(double_value)(1)
    (path,) = tmp_path.rglob("*.nbc")
    path.write_bytes(path.read_bytes()[:kept])
    for hits in (0, 1):
        later = compile_kernel(double_value)
        assert (later(1), later.dispatcher.stats.cache_hits.total()) == (2, hits)


def test_version_change_invalidates_cache(monkeypatch):
    compile_kernel(double_value)(1)
    monkeypatch.setattr("neurodr.__version__", "0.0.0")
    later = compile_kernel(double_value)
    assert later(1) == 2
    assert not later.dispatcher.stats.cache_hits


def test_kernel_runs_when_disk_is_full(monkeypatch):
    def raise_quota_error(*_):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr("pathlib.Path.write_bytes", raise_quota_error)
    assert compile_kernel(double_value)(1) == 2


def test_kernel_runs_without_cache_directory(monkeypatch, tmp_path):
    monkeypatch.setattr(CacheImpl, "_locator_classes", [])
    assert compile_kernel(double_value)(1) == 2
    assert not list(tmp_path.iterdir())
