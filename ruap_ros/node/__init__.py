"""The ROS 2 node, player and demo. No other package of the runtime imports rclpy."""
