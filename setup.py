"""Package definition, shared by pip and colcon."""

from glob import glob

from setuptools import find_packages, setup

TRAINING = ["ruap_training", *(f"ruap_training.{name}" for name in find_packages("training"))]
DATA_SUFFIXES = ("css", "html", "js", "json", "safetensors", "xml", "yaml")
DATA_PATTERNS = ["py.typed", *(f"**/*.{suffix}" for suffix in DATA_SUFFIXES)]
TORCH = ["torch>=2.5", "timm>=1.0.9"]
EVAL = ["matplotlib>=3.6", "Jinja2>=3.1", "scipy>=1.10"]
TRAIN = [
    "torchvision>=0.20",
    "transformers>=4.45",
    "accelerate>=1.0",
    "tensorboard>=2.16",
    "onnx>=1.17",
    "onnxscript>=0.3",
]
TENSORRT = [
    "cuda-bindings>=12.8",
    # JetPack 6, which has Python 3.10, has driver 540. CUDA 13 needs 580.
    "cuda-bindings<13; platform_machine == 'aarch64' and python_version < '3.12'",
    "onnx>=1.17",
]
# These wheels exist for x86-64 only. Elsewhere the extra is empty, and the demo runs without ROS.
ROS = [
    f"ros-jazzy-{name}; platform_machine == 'x86_64'"
    for name in (
        "rclpy[fastrtps]",
        "sensor-msgs",
        "diagnostic-msgs",
        "visualization-msgs",
        "nav-msgs",
        "std-srvs",
    )
]
# Ray 2.61 has no build for Python 3.10.
RAY = ["ray>=2.61; python_version >= '3.11'", "ray>=2.49; python_version < '3.11'"]
PARQUET = ["pyarrow>=17"]

setup(
    name="ruap_ros",
    version="0.5.0",
    description="Driver attention heatmaps and explained driving decisions from a ROS 2 camera",
    license="Apache-2.0",
    # ONNX Runtime, rclpy and TensorRT have no build for 3.15.
    python_requires=">=3.10,<3.15",
    packages=[*find_packages(include=["ruap_ros", "ruap_ros.*"]), *TRAINING],
    package_dir={"ruap_training": "training"},
    package_data={
        "ruap_ros": [*DATA_PATTERNS, "weights/*/*"],
        "ruap_training": DATA_PATTERNS,
    },
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/ruap_ros"]),
        ("share/ruap_ros", ["package.xml"]),
        ("share/ruap_ros/launch", glob("launch/*.launch.py")),
        ("share/ruap_ros/config", glob("config/*")),
        ("lib/ruap_ros", ["scripts/attention_node"]),
    ],
    install_requires=[
        "av>=17",
        "lz4>=4.3",
        "mcap>=1.2",
        "mcap-protobuf-support>=0.5",
        "numpy>=1.26",
        "onnxruntime>=1.19",
        "opencv-python-headless>=4.10",
        "pillow>=10",
        "pydantic>=2.7",
        "rich>=13",
        "rosbags>=0.11",
        "rosbags-image>=0.10.4",
        "ruamel.yaml>=0.18",
        "safetensors>=0.4",
        "typer>=0.15",
        "zstandard>=0.22",
    ],
    extras_require={
        "cuda": TORCH,
        # A Jetson has TensorRT from JetPack.
        "tensorrt": ["tensorrt>=10.3,<12; platform_machine == 'x86_64'", *TENSORRT],
        "tensorrt-rtx": ["tensorrt-rtx", *TENSORRT],
        "bench": [*TORCH, *EVAL, *TRAIN, "openvino>=2025.1"],
        "eval": EVAL,
        "train": TORCH + EVAL + TRAIN,
        "ros": ROS,
        "ray": RAY,
        "parquet": PARQUET,
        "test": [
            *RAY,
            *PARQUET,
            "duckdb",
            "foxglove-sdk",
            "hypothesis",
            "import-linter",
            "mcap-ros2-support",
            "mypy>=2.5,<2.6",
            "openvino>=2025.1",
            "packaging",
            "pandas",
            "pycocotools",
            "pytest",
            "pytest-randomly",
            "pytest-xdist",
            "setuptools",
            "ruff>=0.17.8,<0.18",
            "tensorrt-rtx; platform_machine == 'x86_64'",
        ],
    },
    entry_points={"console_scripts": ["ruap = ruap_ros.cli.main:main"]},
    zip_safe=False,
)
