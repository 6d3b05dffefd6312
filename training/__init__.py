"""Training and evaluation of ruap_ros models. Needs no ROS."""
