import pytest


@pytest.mark.slow
def test_bench_stage_times_sum_to_sensor_total(warnav):
    options = ["--sensor", "fused", "--set", "fixed_frame=map"]
    exit_code, stdout, _ = warnav("bench", *options, "--image-size", "640x200", "--frames", 1)
    assert exit_code == 0
    for sensor in ("camera", "LiDAR"):
        *stage_times_ms, total_ms = (
            float(line.split()[-2]) for line in stdout.splitlines() if line.startswith(sensor)
        )
        assert min(stage_times_ms) >= 0
        assert abs(sum(stage_times_ms) - total_ms) < 0.3
    assert "warnav-lidar at 1024x64 on" in stdout
