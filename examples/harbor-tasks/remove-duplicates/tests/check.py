from pathlib import Path

NOTES = Path("/app/notes")
EXPECTED = {
    "2023/budget.txt": "rent 900\nfood 300\n",
    "2024/budget.txt": "rent 950\nfood 320\n",
    "backup/trip/list 2.txt": "tent\nstove\nmat\n",
    "backup/trip/list.txt": "tent\nstove\nmap\n",
    "recipes/bread.txt": "flour\nwater\nsalt\n",
    "recipes/copy of bread.txt": "flour\nwater\nsalt\nyeast\n",
}

left = {str(file.relative_to(NOTES)): file.read_text() for file in NOTES.rglob("*") if not file.is_dir()}
assert left == EXPECTED, f"wrong files, or changed ones: {sorted(left)}"
