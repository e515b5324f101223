float64 resolution
float64 length_x
float64 length_y
geometry_msgs/Pose pose
