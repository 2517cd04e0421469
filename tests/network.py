"""A fixture that fails any test that attempts an HTTP request to the Hugging Face Hub or opens a connection."""

import pytest


@pytest.fixture
def forbid_network(monkeypatch, tmp_path):
    """Attempts are recorded as well as blocked, because libraries catch connection errors. Offline mode is off."""
    import huggingface_hub

    attempts = []

    def block_attempt(*args, **kwargs):
        attempts.append(args)
        raise ConnectionRefusedError

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    # huggingface_hub fetches this registry to build its User-Agent header, unless an earlier test or process cached it.
    monkeypatch.setattr("huggingface_hub.utils._detect_agent._registry", None)
    monkeypatch.setattr("huggingface_hub.constants.AGENT_HARNESSES_PATH", str(tmp_path / "registry.json"))
    monkeypatch.setattr(type(huggingface_hub.get_session()), "send", block_attempt)
    monkeypatch.setattr("socket.getaddrinfo", block_attempt)
    yield
    assert attempts == []
