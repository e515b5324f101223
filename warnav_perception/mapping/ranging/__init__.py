"""From the labeled returns of a LiDAR or a depth camera to an observation of grid cells."""
