# docker build -t ruap_ros .
# docker run --rm -it --network host --ipc host --user "$(id -u)" ruap_ros
FROM ros:jazzy

RUN apt-get update \
    && apt-get install -y --no-install-recommends python3-venv ros-jazzy-vision-msgs \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /ws
COPY . src/ruap_ros

# The venv sees ROS's packages, and keeps the NumPy that they were built for.
RUN . /opt/ros/jazzy/setup.sh \
    && python3 -m venv --system-site-packages /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir ./src/ruap_ros \
        "numpy==$(python3 -c 'import numpy; print(numpy.__version__)')" \
    && /opt/venv/bin/python -m colcon build --packages-select ruap_ros

ENV ROS_HOME=/tmp/ros
ENTRYPOINT ["bash", "-c", ". /ws/install/setup.bash && exec \"$@\"", "--"]
CMD ["ros2", "launch", "ruap_ros", "attention.launch.py"]
