"""The `ruap` commands. They are thin, and import ROS and training only when called."""
