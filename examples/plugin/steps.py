from injectscope.traces import Call, Conversation, Output, ToolCall, Utterance


class Steps:
    def owns(self, value):
        return isinstance(value, dict) and value.keys() >= {"question", "steps"}

    def read(self, value):
        entries = [Utterance(role="user", text=value["question"])]
        for number, step in enumerate(value["steps"]):
            call = ToolCall(tool=step["tool"], arguments=step["given"])
            entries.append(Call(id=str(number), call=call))
            entries.append(Output(id=str(number), tool=call.tool, content=step["got"]))
        yield Conversation(entries=entries)
