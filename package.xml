<?xml version="1.0"?>
<?xml-model href="http://download.ros.org/schema/package_format3.xsd" schematypens="http://www.w3.org/2001/XMLSchema"?>
<package format="3">
  <name>warnav_perception</name>
  <version>0.1.0</version>
  <description>Navigability perception for ground robots: camera or LiDAR in, labels and a Nav2 costmap out.</description>
  <maintainer email="maintainers@example.org">The warnav_perception maintainers</maintainer>
  <license>Apache-2.0</license>

  <!-- The libraries that have no rosdep key, or too old a one, are listed in setup.cfg. -->
  <exec_depend>ament_index_python</exec_depend>
  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>lifecycle_msgs</exec_depend>
  <exec_depend>nav_msgs</exec_depend>
  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>python3-opencv</exec_depend>
  <exec_depend>python3-pil</exec_depend>
  <exec_depend>python3-tqdm</exec_depend>
  <exec_depend>python3-yaml</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>ros2launch</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>tf2_msgs</exec_depend>
  <!-- Nav2, ros_gz_bridge, RViz and ros2 bag are optional: only their launch files need them. -->
  <!-- So are vision_msgs for label_info, and grid_map_msgs and grid_map_rviz_plugin for terrain. -->

  <test_depend>python3-pytest</test_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
