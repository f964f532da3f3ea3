"""A real Ollama on loopback, with its own empty model store."""

import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.programs import find_program, free_port, serving


@contextmanager
def ollama(model, templates):
    """Yield the URL of an Ollama that serves the GGUF file `model` once for each Go template.

    `templates` maps each model name to its template. The test is skipped without Ollama.
    """
    program, host = find_program("ollama"), f"127.0.0.1:{free_port()}"
    with tempfile.TemporaryDirectory() as home:
        settings = {"HOME": home, "OLLAMA_MODELS": home, "OLLAMA_HOST": host}
        settings |= {"OLLAMA_NO_CLOUD": "1", "OLLAMA_CONTEXT_LENGTH": "4096"}
        with serving([program, "serve"], f"http://{host}/api/version", settings):
            for name, template in templates.items():
                recipe = Path(home) / "Modelfile"
                recipe.write_text(
                    f'FROM {model}\nPARAMETER num_thread 1\nTEMPLATE """{template}"""'
                )
                command = [program, "create", name, "--file", recipe]
                subprocess.run(command, env=os.environ | settings, check=True, capture_output=True)
            yield f"http://{host}"
