"""Reading the file of IMO-AnswerBench."""

import csv
import gzip
import io
from collections.abc import Iterator, Mapping
from pathlib import Path


def load(files: Mapping[str, Path]) -> Iterator[dict[str, str]]:
    (file,) = files.values()
    text = (gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()).decode("utf-8-sig")
    # The problem algebra-036 lacks its closing quote. A lenient reader would take its category for its answer.
    text = text.replace('\n,"$Y(x)=', '\n","$Y(x)=')
    for row in csv.DictReader(io.StringIO(text, newline=""), strict=True):
        cells = {"task_id": "Problem ID", "question": "Problem", "answer": "Short Answer", "category": "Category"}
        yield {name: row[column].strip() for name, column in cells.items()}
