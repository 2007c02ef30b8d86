import csv
from pathlib import Path

EXPECTED = [
    ["sku", "name", "quantity"],
    ["BLT-08", "Bolt, 8 mm", "165"],
    ["BLT-10", "Bolt, 10 mm", "75"],
    ["HNG-02", "Hinge", "0"],
    ["NUT-08", "Nut, 8 mm", "540"],
    ["PIP-12", 'Pipe, 12" long', "19"],
    ["WSH-08", "Washer", "300"],
]

rows = list(csv.reader(Path("/app/stock.csv").read_text().strip().splitlines()))
assert rows == EXPECTED, f"wrong rows: {rows}"
