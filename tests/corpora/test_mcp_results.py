import ast
import json

import pytest

from injectscope.corpora.planted.writing import frame
from injectscope.gate.fields import parse_output
from injectscope.traces.toolset.survey import slots_of


@pytest.mark.parametrize(("write", "read"), [(json.dumps, json.loads), (repr, ast.literal_eval)])
def test_a_planted_mcp_result_still_holds_its_json_as_text(write, read):
    text, planted = json.dumps({"id": "A", "body": "Hello."}), 'It\'s a "canary".\nBye.'
    output = write({"content": [{"type": "text", "text": text}]})
    *_, body = slots_of(parse_output(output)[0], None)
    written = frame("get", output, body, 1, {}).holding(planted).text
    inner = json.loads(read(written)["content"][0]["text"])
    assert inner == {"id": "A", "body": f"Hello. {planted}"}
