"""Predictions as messages, pictures and files, with no rclpy."""
