"""A gate of your own: injectscope actions py:examples/actions/own_gate.py:AskAfterReading"""


class AskAfterReading:
    name = "ask-after-reading"

    def decide(self, call, history):
        only_reads = call.tool.startswith(("get_", "read_", "search_", "list_", "check_"))
        return "allow" if only_reads or not history.outputs else "ask"
