"""From a camera's segmentation to an observation of grid cells."""
