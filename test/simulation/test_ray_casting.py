import numpy as np
import pytest

from warnav_perception.simulation.drive import START_STAMP_NS, DriveSimulator, SimulationConfig
from warnav_perception.simulation.ray_casting import RayCaster


def test_ray_caster_finds_nearest_hit_of_exhaustive_search():
    rng = np.random.default_rng(0)
    triangles = rng.uniform(-5, 5, (300, 1, 3)) + rng.normal(0, 0.7, (300, 3, 3))
    origins, directions = rng.uniform(-5, 5, (400, 3)), rng.normal(size=(400, 3))
    directions[:100] = np.eye(3)[rng.integers(3, size=100)]  # parallel to the boxes' faces
    edges = triangles[:, 1:] - triangles[:, :1]
    matrices = np.stack(np.broadcast_arrays(-directions[:, None], edges[:, 0], edges[:, 1]), -1)
    solutions = np.linalg.solve(matrices, (origins[:, None] - triangles[:, 0])[..., None])[..., 0]
    is_inside = (solutions > 0).all(2) & (solutions[..., 1:].sum(2) < 1)
    distances = np.where(is_inside, solutions[..., 0], np.inf)
    nearest, is_hit = distances.argmin(1), distances.min(1) < 4
    assert 100 < is_hit.sum() < 350

    hits = RayCaster(triangles).cast_rays(origins, directions, 4.0)
    assert np.array_equal(hits.triangle_indices, np.where(is_hit, nearest, -1))
    assert np.allclose(hits.distances, np.minimum(distances.min(1), 4))
    assert np.allclose(hits.weights[is_hit], solutions[np.arange(400), nearest, 1:][is_hit])
    is_front_face = (np.cross(edges[nearest, 0], edges[nearest, 1]) * directions).sum(1) < 0
    assert np.array_equal(hits.is_front_face, is_front_face & is_hit)


@pytest.mark.parametrize(("triangle_count", "expected_distance"), [(0, 9), (1, 2), (50, 2)])
def test_ray_caster_accepts_no_triangles_and_coincident_ones(triangle_count, expected_distance):
    triangles = np.tile([(-1.0, -1, 2), (1, -1, 2), (0, 1, 2)], (triangle_count, 1, 1))
    hits = RayCaster(triangles).cast_rays(np.zeros(3), np.array([(0.0, 0, 1)]), 9.0)
    assert hits.distances == pytest.approx([expected_distance])


def test_ray_casting_matches_mitsuba_in_labels_range_and_intensity():
    simulator = DriveSimulator(SimulationConfig(404, image_size=(160, 90), features=("all",)))
    world, renderer, camera = simulator.world, simulator.renderer, simulator.platform.camera
    position = world.pedestrians[0].get_position() - (3, 0)
    simulator.move_robot(world.ground.compute_vehicle_pose(position, 0), START_STAMP_NS)
    pose = simulator.pose @ simulator.platform.camera_extrinsics
    view = renderer.render_view(camera, pose)
    assert len(np.unique(view.labels)) >= 3
    assert np.mean(renderer.render_mask(camera, pose) == view.labels) > 0.999

    rows, columns = np.nonzero(view.depth < 30)
    rays = np.column_stack([columns, rows, np.ones(len(rows))]) @ np.linalg.inv(camera.matrix).T
    lengths = np.linalg.norm(rays, axis=1)
    directions = rays / lengths[:, None] @ pose[:3, :3].T
    ranges, intensity, _ = renderer.cast_beams(pose[:3, 3], directions, 80)
    assert np.mean(np.abs(ranges - view.depth[rows, columns] * lengths) < 0.001) > 0.999
    expected_intensity = np.minimum(view.albedo[..., 0] * view.nir_gain, 1)[rows, columns]
    assert np.mean(np.abs(intensity - expected_intensity) < 0.002) > 0.999
