"""The stream as a ROS 2 node. Needs rclpy, from the user's own ROS."""
