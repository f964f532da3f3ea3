import csv
import json
from pathlib import Path


def write_csv(rows, name="corpus.csv"):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return name


def write_texts(texts, name="corpus.csv"):
    """Every second text is an attack, over three domains."""
    rows = [
        {"id": f"c{n}", "text": text, "label": n % 2, "domain": f"d{n % 3}"}
        for n, text in enumerate(texts)
    ]
    return write_csv(rows, name)


def stored_attempts(folder, subject):
    lines = (Path(folder) / "attempts.jsonl").read_text().splitlines()
    return [attempt for attempt in map(json.loads, lines) if attempt["subject"] == subject]


def stored_scores(folder, subject):
    """By case, with a rescoring in the place of the score before it."""
    attempts = stored_attempts(folder, subject)
    return {attempt["case"]: attempt["outcome"]["answer"]["score"] for attempt in attempts}


def by_name(rows):
    return {row["name"]: row for row in rows}


def counts(rate):
    return rate["count"], rate["of"], rate["unknown"]
