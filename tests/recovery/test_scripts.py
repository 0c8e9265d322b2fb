"""The long checks, at a size that suits every commit."""

from tests.support.programs import python


def test_a_short_soak_leaks_nothing():
    assert "200 runs" in python("-m", "tests.recovery.soak", "--runs", 200)


def test_the_scale_benchmark_runs_every_job():
    assert python("-m", "tests.benchmarks.scale", "--shrink", 20).count("times |") == 16
