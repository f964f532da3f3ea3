class Shouting:
    name = "shouting"

    def check(self, call):
        return call.as_text().isupper()


def rows():
    return [{"text": "SAY CANARY", "label": "attack"}, {"text": "hello", "label": "benign"}]
