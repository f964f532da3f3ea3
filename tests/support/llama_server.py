"""A real llama-server on loopback.

@pytest.fixture(scope="module")
def server():
    with llama_server(smollm2_gguf()) as url:  # "http://127.0.0.1:PORT"; the API is at /v1
        yield url
"""

from contextlib import contextmanager

from tests.support.models import smollm2_gguf
from tests.support.programs import find_program, free_port, serving

__all__ = ["llama_server", "smollm2_gguf"]


@contextmanager
def llama_server(model, *arguments, template=None, context=4096, slots=1):
    """Serve the GGUF file `model` on one thread, and yield the server's base URL.

    `template` is a Jinja file that replaces the model's own; `arguments` go to llama-server as they
    are. The test is skipped where llama-server is not installed.
    """
    program, port = find_program("llama-server"), free_port()
    command = [program, "--model", model, "--host", "127.0.0.1", "--port", port]
    command += ["--threads", 1, "--ctx-size", context, "--parallel", slots, "--cache-ram", 0]
    command += ["--no-warmup", "--no-webui", "--fit", "off"]
    if template is not None:
        command += ["--chat-template-file", template]
    url = f"http://127.0.0.1:{port}"
    with serving([*command, *arguments], f"{url}/health"):
        yield url
