class Transcripts:
    def owns(self, file):
        return isinstance(file.document, dict) and "transcripts" in file.document

    def read(self, file):
        for item in file.document["transcripts"]:
            yield {
                "model": file.document["bot"],
                "id": item["ticket"],
                "response": item.get("said"),
                "expected": item["wanted"],
                "error": item.get("crash"),
            }
