import subprocess
import sys
from pathlib import Path

LOGGING_DETECTOR = """
class Logging:
    name = "logging"

    def __init__(self):
        self.log, self.cycle = open("seen.txt", "w"), self

    def check(self, call):
        self.log.write("seen\\n")
        return False
"""


def test_what_a_users_detector_wrote_is_flushed_when_the_command_ends():
    Path("mine.py").write_text(LOGGING_DETECTOR)
    command = "detectors", "py:mine.py:Logging", "--corpus", "sample", "--no-cache"
    subprocess.run([sys.executable, "-m", "injectscope", *command], check=True, capture_output=True)
    assert Path("seen.txt").read_text().count("seen") >= 16
