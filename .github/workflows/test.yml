name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  ROS_AUTOMATIC_DISCOVERY_RANGE: LOCALHOST
  ROS_DOMAIN_ID: 42

jobs:
  wheels:
    name: Python ${{ matrix.python }}, ROS from wheels
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        python: ["3.10", "3.14"]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      # Without PYTHON, make would prefer the version in .python-version.
      - run: make test PYTHON=python${{ matrix.python }}

  ros:
    name: ROS 2 ${{ matrix.distro }}
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        distro: [humble, jazzy, lyrical]
    container:
      image: ros:${{ matrix.distro }}
      options: --shm-size 2g
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
        with:
          path: src/ruap_ros
      - name: Install, as docs/install.md says
        run: |
          source /opt/ros/${{ matrix.distro }}/setup.bash
          apt-get update && rosdep update --rosdistro ${{ matrix.distro }}
          rosdep install --from-paths src --ignore-src -y --skip-keys rviz2
          python3 -m venv --system-site-packages .venv && touch .venv/COLCON_IGNORE
          numpy="numpy==$(python3 -c 'import numpy; print(numpy.__version__)')"
          if [ ${{ matrix.distro }} = humble ]; then numpy='numpy>=1.26,<2'; fi
          .venv/bin/pip install ./src/ruap_ros "$numpy"
      - name: Build and test
        run: |
          source /opt/ros/${{ matrix.distro }}/setup.bash
          .venv/bin/python -m colcon build
          source install/setup.bash
          .venv/bin/python -m colcon test --event-handlers console_direct+ --return-code-on-test-failure
