# Every parameter of the node, at its default. Copy this file and keep what you change.
# `warnav run --config FILE` reads the same file.
/**/navigability:
  ros__parameters:
    # Configure and activate the node at start-up. Turn it off under a lifecycle manager.
    autostart: true
    # The costmap's input. rgbn is a colour camera with NIR; fused is a camera with a LiDAR. [rgb,
    # rgbn, lidar, fused]
    sensor: "rgb"
    # The names of the cameras, such as [front, rear]. Each has a section of its own parameters.
    cameras: ""
    # The names of the LiDARs, such as [top]. Each has a section of its own parameters.
    lidars: ""
    # The maximum rate of the terrain topic (Hz). Each message has 24 bytes for each cell. [0.01
    # to 100]
    terrain_rate: 1.0
    # The camera's images. A name that ends in /compressed means sensor_msgs/CompressedImage.
    image_topic: "/camera/image_raw"
    # The camera's intrinsics. Empty means camera_info in the image topic's namespace.
    camera_info_topic: ""
    # L5 masks from another segmenter or a simulator, used instead of the camera and model.
    masks_topic: ""
    # NIR images, for rgbn. Empty means that NIR is the fourth channel of the camera's images.
    nir_topic: ""
    # The row-major 3 x 3 homography from NIR pixels to colour pixels. Empty for a shared lens.
    nir_homography: ""
    # Depth images that are registered to the camera. They replace the flat-ground assumption.
    depth_topic: ""
    # The maximum range at which depth is used (m). [1 to 200]
    depth_range: 12.0
    # The maximum difference between the stamps of an image and of its NIR or depth (s). [0 to 1]
    pair_tolerance: 0.02
    # Whether images are already undistorted. With auto, they are if the topic has 'rect'. [auto,
    # rectified, raw]
    rectified: "auto"
    # The camera's self mask: an image that is black on the robot's body and white elsewhere.
    body_mask: ""
    # The camera's model: a bundled model's name, a model directory or a Hugging Face id.
    model: "warnav-b0"
    # The network's input as WIDTHxHEIGHT. Empty means the model's size, fitted to the camera.
    size: ""
    # Height of the camera above the ground (m). Above 0, it replaces the camera's extrinsics. [0
    # to 10]
    camera_height: 0.0
    # The camera's pitch below the horizon (degrees). Used with camera_height. [-30 to 90]
    camera_pitch: 0.0
    # The camera's offset ahead of the base frame (m). Used with camera_height. [-10 to 10]
    camera_forward: 0.0
    # The camera's offset to the left of the base frame (m). Used with camera_height. [-10 to 10]
    camera_lateral: 0.0
    # The camera's heading (degrees): 90 is left, and 180 is rear. Used with camera_height. [-360
    # to 360]
    camera_yaw: 0.0
    # The horizontal field of view (degrees). Above 0, a pinhole model replaces camera_info. [0 to
    # 150]
    camera_fov: 0.0
    # The LiDAR's point clouds, for lidar and fused.
    points_topic: "/lidar/points"
    # The LiDAR's model, in the same forms. With sensor lidar, a non-default model overrides it.
    lidar_model: "warnav-lidar"
    # Correct a cloud that has per-point times for motion. Turn it off if that is done upstream.
    deskew: true
    # The body's extent ahead of the base frame (m). Returns from the body are filtered out. [0 to
    # 20]
    body_front: 0.4
    # The body's extent behind the base frame (m). [0 to 20]
    body_back: 0.4
    # The body's width (m). [0 to 20]
    body_width: 0.6
    # LiDAR or depth returns higher than this above the ground are not obstacles (m). [0.1 to 20]
    headroom: 2.0
    # The highest step that the vehicle can cross, up or down (m). For LiDAR and depth. [0.03 to
    # 2]
    max_step: 0.2
    # The steepest slope that the vehicle can traverse (degrees). For LiDAR and depth. [1 to 40]
    max_slope: 25.0
    # The tallest grass that it can cross (m), if beams pass through and a camera sees ground. [0
    # to 2]
    vegetation_height: 0.5
    # The inference backend. With auto, the first of tensorrt, cuda and cpu that works. [auto,
    # tensorrt, cuda, cpu]
    backend: "auto"
    # With auto, 16-bit arithmetic is used where it agrees with FP32. [auto, fp32]
    precision: "auto"
    # The thread count of the cpu backend. 0 means one for each core. [0 to 256]
    threads: 0
    # The costmap's frame. Set it to the base frame for a per-frame grid with no odometry.
    fixed_frame: "odom"
    # The frame whose z = 0 plane is the ground. Empty means base_footprint, else base_link.
    base_frame: ""
    # Height of the base frame above the ground (m). It is not applied to base_footprint. [-5 to
    # 5]
    ground_offset: 0.0
    # The robot's pose as nav_msgs/Odometry. It overrides the same transform on /tf.
    odometry_topic: ""
    # The namespace of the tf and tf_static topics, such as /robot1. Empty means /tf.
    tf_namespace: ""
    # The cell size (m). Keep it no finer than Nav2's, or Nav2's sampling skips cells. [0.01 to 2]
    resolution: 0.1
    # The maximum range from the sensor at which the ground is mapped (m). [1 to 200]
    max_range: 20.0
    # Path length (m) over which the ground's tilt is averaged. 0 uses the base frame's tilt. [0
    # to 20]
    ground_smoothing: 3.0
    # Distant ground stays unknown where this much slope would put an obstacle on it (deg). [0 to
    # 10]
    slope_margin: 1.0
    # Cost of road. [0 to 100, not 99]
    cost_road: 0
    # Cost of traversable ground that is not road. [0 to 100, not 99]
    cost_drivable: 25
    # Cost that ground approaches as the model's uncertainty about it increases. [0 to 100, not
    # 99]
    cost_uncertain: 80
    # Cost of grass that is taller than max_step and lower than vegetation_height. [0 to 100, not
    # 99]
    cost_vegetation: 60
    # Cost of cells occluded by a static obstacle: behind a wall, or inside a negative obstacle.
    # [0 to 100, not 99]
    cost_shadow: 90
    # Cost of unobserved cells: -1 (unknown), or over 50 for a planner that treats -1 as free. [-1
    # to 98]
    cost_unknown: -1
    # Cost where navigable ground ends at a static obstacle. [0 to 100, not 99]
    cost_background: 100
    # Cost of cells that a pedestrian occupies. [0 to 100, not 99]
    cost_pedestrian: 100
    # Cost of cells that a vehicle occupies. [0 to 100, not 99]
    cost_vehicle: 100
    # Occluded cells within this range (m) become lethal, so a planner inflates all of a crater.
    # [0 to 200]
    lethal_shadow_within: 0.0
    # Frames that must show ground before a hazard clears. People and vehicles need at most 2. [1
    # to 100]
    clear_frames: 3
    # How long ground stays known after it was last observed (s). [above 0, up to 3600]
    ground_memory: 10.0
    # How long a pedestrian stays on the grid after they were last observed (s). [above 0, up to
    # 3600]
    pedestrian_memory: 5.0
    # The radius to which a pedestrian who left the view is spread over unobserved ground (m). [0
    # to 5]
    pedestrian_reach: 1.5
    # How long a vehicle stays on the grid after it was last observed (s). [above 0, up to 3600]
    vehicle_memory: 20.0
    # How long a frame waits for its NIR or depth, and then for the transform at its stamp (s). [0
    # to 5]
    transform_timeout: 0.2
    # A costmap made from a frame older than this gets no heartbeat, and its sensor is lost (s).
    # [0.05 to 60]
    heartbeat_timeout: 0.5
    # Keep the heartbeat when a sensor, or depth, is lost and another sensor still works.
    heartbeat_when_degraded: false
