import secrets

import pytest


@pytest.fixture(scope="session")
def ros():
    rclpy = pytest.importorskip("rclpy")
    rclpy.init(signal_handler_options=rclpy.signals.SignalHandlerOptions.NO)
    yield
    rclpy.shutdown()


@pytest.fixture
def harness(ros, tmp_path):
    from support.ros import NodeTestHarness

    harness = NodeTestHarness(f"/test_{secrets.token_hex(4)}", tmp_path / "log.txt")
    yield harness
    harness.close()


@pytest.fixture
def message_stubs(ros, monkeypatch):
    from support.message_stubs import install_message_stubs

    install_message_stubs(monkeypatch)
