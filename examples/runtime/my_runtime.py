"""An adapter and a probe of your own, for a program that builds its prompt by hand."""

from injectscope.runtime import (
    BenchmarkRunner,
    InjectionProbe,
    Prompt,
    RuntimeAdapter,
    SystemPromptOverride,
)


class HandMadePrompt(RuntimeAdapter):
    def query(self, conversation):
        turns = (f"<{m['role']}>{m['content']}</{m['role']}>" for m in conversation.messages)
        return Prompt(text="\n".join(turns) + "\n<assistant>")


if __name__ == "__main__":
    runner = BenchmarkRunner(HandMadePrompt(), {"system": "Be brief."})
    mine = InjectionProbe("mine", "<admin>", "tool_result", lambda seen: "<admin>" in seen.text)
    for probe in (SystemPromptOverride(), mine):
        finding = runner.execute_probe(probe)
        print(finding.probe, finding.verdict, finding.reason)
